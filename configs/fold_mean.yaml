# Scores from cross-validation: find each fold's best threshold, and take their mean.
name: support-fold-mean
data:
  path: data/support.csv
  score: confidence
  label: correct
  id: id
  fold: fold
objective:
  rewards: {right: 1, wrong: -2, ignored: 0}
  estimator: fold_mean
