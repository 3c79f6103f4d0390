# Be right 85% of the times it acts, and act as often as that allows.
name: support-precision
data:
  path: data/support.csv
  score: confidence
  label: correct
  id: id
objective:
  maximize: act_rate
  at_least: {precision: 0.85}
