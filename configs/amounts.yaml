# Stopping a fraud saves most of its amount; every review costs 5.
name: payments-amounts
data:
  path: data/payments.csv
  score: risk
  label: outcome
  positive: fraud
  id: id
objective:
  rewards: {right: 0.9 * amount - 5, wrong: -5, ignored: 0}
