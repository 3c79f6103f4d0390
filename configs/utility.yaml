# A missed fraud is twenty times as bad as a false alarm.
name: payments-utility
data:
  path: data/payments.csv
  score: risk
  label: outcome
  positive: fraud
  id: id
objective:
  maximize: tp - 20*fn - fp
