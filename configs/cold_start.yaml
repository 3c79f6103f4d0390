# No data yet: record a policy that always acts, so that data can gather.
name: support-cold-start
cold_start: true
data:
  score: confidence
