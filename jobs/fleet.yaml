# From the example's RANS cases to a fleet's verdicts and the decisions that follow:
#   cnnfd run jobs/fleet.yaml -o runs/fleet
steps:
  - {job: train, data: ../cnnfd/example/archive.h5, output: model}
  - job: fleet
    model: model
    builds: fleet/tolerances.yaml
    points: fleet/points.csv
    schedule: fleet/schedule.csv
    limits: fleet/limits.yaml
    fill_baseline: true
    output: pass-off
    resources: {shards: 4}
  - job: tolerance
    model: model
    tolerances: fleet/tolerances.yaml
    points: fleet/points.csv
    schedule: fleet/schedule.csv
    limits: fleet/limits.yaml
    target_yield: 0.95
    output: tolerance
  - {job: sensitivity, model: model, tolerances: fleet/tolerances.yaml, output: sensitivity}
  - {job: optimise, model: model, goal: fleet/goal.yaml, points: fleet/points.csv, output: vanes}
  - {job: suggest, model: model, count: 20, output: next}
