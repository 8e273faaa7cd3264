# The paper's first study on ten stages: unseen blade shapes, from fewer cases than there are inputs.
#   cnnfd run jobs/studies/ten_stage_shapes.yaml -o runs/ten_stage_shapes
steps:
  - {job: merge, name: all, data: ten_stage_shapes/data, test: "test_*", output: all.h5}
  - {job: train, data: all.h5, output: model}
  - {job: evaluate, model: model, data: all.h5, output: scores}
