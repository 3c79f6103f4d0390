# Ask the small model first, then the large one, then a person.
name: answers-cascade
data: {path: data/language_models.csv, id: id}
objective:
  actions:
    - {name: small, score: small_score, label: small_correct, cost: tokens / 50000, rewards: {right: 1, wrong: -1}}
    - {name: large, score: large_score, label: large_correct, cost: tokens / 2000, rewards: {right: 1, wrong: -1}}
    - {name: human, rewards: 0}
