# The paper's second study: builds at the design point and one build's map predict another build's map.
#   cnnfd run jobs/studies/off_design.yaml -o runs/off_design
steps:
  - {job: merge, name: all, data: off_design/data, output: all.h5}
  - {job: merge, name: training, data: all.h5, drop: "other_*", output: training.h5}
  - {job: train, data: training.h5, output: model}
  - {job: evaluate, model: model, data: all.h5, output: scores}
