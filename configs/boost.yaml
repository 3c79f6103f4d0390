# Act more often than the long-term rewards would, until there are 5,000 labelled rows.
name: support-boost
data:
  path: data/support.csv
  score: confidence
  label: correct
  id: id
objective:
  rewards: {right: 1, wrong: -20, ignored: 0}
  boost: {amount: 5, until_rows: 5000}
