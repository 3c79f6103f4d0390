# The best F1, with recall taken over all requests.
name: support-f1
data:
  path: data/support.csv
  score: confidence
  label: correct
  id: id
objective:
  maximize: answer_f1
