# A right answer earns 1, a wrong one costs 2, and silence costs nothing.
name: support-bot
data:
  path: data/support.csv
  score: confidence
  label: correct
  id: id
  segment: topic
objective:
  rewards: {right: 1, wrong: -2, ignored: 0}
validation:
  score_range: [0, 1]
