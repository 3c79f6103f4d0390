# A threshold for each predicted intent. A wrong cancellation costs more than other mistakes.
name: tickets-per-class
data: {path: data/tickets.csv, score: confidence, expected: intent, predicted: predicted, id: id}
objective:
  rewards: {right: 1, wrong: -2, ignored: 0}
  per_class: true
  class_rewards:
    cancel: {wrong: -8}
