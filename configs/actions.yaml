# Answer, hedge, offer three answers or stay silent, by the margin between the top two confidences.
name: support-actions
data:
  path: data/support.csv
  score: confidence - confidence_2
  label: correct
  id: id
objective:
  actions:
    - {name: answer, rewards: {right: 1, wrong: -3}}
    - {name: hedge, rewards: {right: 0.6, wrong: -0.6}}
    - {name: offer_three, label: in_top_3, rewards: {right: 0.2, wrong: -0.3}}
    - {name: ignore, rewards: 0}
