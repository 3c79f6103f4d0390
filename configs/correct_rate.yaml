# Be right on 30% of all requests, as precisely as possible.
name: support-correct-rate
data:
  path: data/support.csv
  score: confidence
  label: correct
  id: id
objective:
  maximize: precision
  at_least: {correct_rate: 0.3}
