"""The mathematics, in numpy and scipy. Nothing here reads or writes, and a higher score always means act."""
