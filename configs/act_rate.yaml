# Act on 60% of requests. The rule needs no labels, but only with them can the gate see a worse model.
name: support-act-rate
data:
  path: data/support.csv
  score: confidence
  label: correct
  id: id
objective:
  maximize: act_rate
  at_most: {act_rate: 0.6}
