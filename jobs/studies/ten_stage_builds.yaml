# The paper's second study on ten stages: builds at the design point and one map predict other builds all over it.
#   cnnfd run jobs/studies/ten_stage_builds.yaml -o runs/ten_stage_builds
steps:
  - {job: merge, name: all, data: ten_stage_builds/data, test: "test_*", output: all.h5}
  - {job: train, data: all.h5, output: model}
  - {job: evaluate, model: model, data: all.h5, output: scores}
