# A ticket can have several tags, so the file has a score and a label for each.
name: ticket-tags
data: {path: data/tags.csv, score: "score_{class}", label: "label_{class}", id: id}
objective:
  maximize: macro_f1
