# The floor holds in each language, and not just over all of them.
name: tickets-every-segment
data: {path: data/tickets.csv, score: confidence, expected: intent, predicted: predicted, id: id, segment: language}
objective:
  maximize: act_rate
  at_least: {precision: 0.9}
  every_segment: true
  per_segment: true
