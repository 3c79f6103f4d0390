"""Work that spans several services, as plain functions. Tasks, flows and commands all call these."""
