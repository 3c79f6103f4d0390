# The same rewards as rewards.yaml, with a threshold that chases less of this set's noise.
name: support-smoothed
data:
  path: data/support.csv
  score: confidence
  label: correct
  id: id
objective:
  rewards: {right: 1, wrong: -2, ignored: 0}
  estimator: smoothed
