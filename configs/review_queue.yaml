# Decline, review or approve each payment. The reviewers can look at one in twenty.
name: payments-review
data: {path: data/payments.csv, score: risk, label: outcome, positive: fraud, id: id}
objective:
  actions:
    - {name: decline, rewards: {right: 0, wrong: -30}}
    - {name: review, rewards: -2}
    - {name: approve, rewards: {right: -100, wrong: 0}}
  at_most: {review.rate: 0.05}
