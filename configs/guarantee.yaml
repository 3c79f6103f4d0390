# Be right 85% of the times it acts, on fresh requests too, with 95% confidence.
name: support-guarantee
data:
  path: data/support.csv
  score: confidence
  label: correct
  id: id
objective:
  maximize: act_rate
  at_least: {precision: 0.85}
  confidence: 0.95
