# The model is too sure of itself in French, so that language gets a threshold of its own.
name: tickets-per-segment
data: {path: data/tickets.csv, score: confidence, expected: intent, predicted: predicted, id: id, segment: language}
objective:
  rewards: {right: 1, wrong: -2, ignored: 0}
  per_segment: true
