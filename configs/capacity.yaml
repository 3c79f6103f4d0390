# Rewards within a review capacity, on a distance: the lower, the likelier a fraud.
name: payments-capacity
data:
  path: data/payments.csv
  score: distance
  direction: lower
  label: outcome
  positive: fraud
  id: id
objective:
  rewards: {right: 20, wrong: -1, ignored: 0}
  at_most: {act_rate: 0.05}
