# The paper's second study: builds at the design point and one build's map predict another build's map.
#   cnnfd run jobs/studies/off_design.yaml -o runs/off_design
steps:
  - {job: merge, name: all, data: off_design/data, test: "other_*", output: all.h5}
  - {job: train, data: all.h5, output: model}
  - {job: evaluate, model: model, data: all.h5, output: scores}
