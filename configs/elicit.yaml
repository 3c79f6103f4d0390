# No objective yet: `thresholds elicit` and `thresholds rewards` find the rewards, and --write stores them here.
name: support-elicit
data:
  path: data/support.csv
  score: confidence
  label: correct
  id: id
