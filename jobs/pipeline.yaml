# A small pipeline on the example's files, which runs as it is on a laptop or on a cluster:
#   cnnfd run jobs/pipeline.yaml -o runs/pipeline [--site slurm/cpu.yaml]
steps:
  - job: preprocess
    cases: ../cnnfd/example/cases.csv
    machine: ../cnnfd/example/machine.yaml
    output: data.h5
    resources: {nodes: 2, time: 10}
  - job: train
    data: ../cnnfd/example/archive.h5
    method: unet
    epochs: 20
    output: model
    resources: {ranks: 2, time: 30}
  - job: evaluate
    model: model
    data: data.h5
    output: evaluation
    resources: {time: 10}
  - job: predict
    model: model
    cases: ../cnnfd/example/cases.csv
    fields: true
    output: prediction
    resources: {shards: 4, time: 10}
