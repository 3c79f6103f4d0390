# A reward for each grade of the label.
name: support-graded
data:
  path: data/support.csv
  score: confidence
  label: relevance
  id: id
objective:
  rewards: {high: 0.07, moderate: 0.02, none: -0.15, ignored: 0}
