# The paper's scale on GPUs: some 400 solutions of 10^7 nodes, reduced to 24 planes of 64 x 64.
# Copy this file to a folder with your own tables and machine files, then:
#   cnnfd run paper-scale.yaml --site gpu.yaml
output: runs/paper-scale
steps:
  - name: archive
    job: preprocess
    cases: archive/cases.csv
    machine: archive/machine.yaml
    output: archive.h5
    resources: {nodes: 2, ranks: 32, memory: 64G, time: 30}
  - name: engine
    job: preprocess
    cases: engine/cases.csv
    machine: engine/machine.yaml
    output: engine.h5
    resources: {ranks: 16, memory: 64G, time: 30}
  - job: train
    data: archive.h5
    method: unet
    batch_size: 8
    output: pretrained
    resources: {gpus: 1, time: 120}
  - job: finetune
    model: pretrained
    data: engine.h5
    batch_size: 8
    output: model
    resources: {gpus: 1, time: 60}
  - job: evaluate
    model: model
    data: engine.h5
    output: evaluation
    resources: {cpus: 8, memory: 32G}
  - job: fleet
    model: model
    builds: engine/builds.csv
    points: engine/points.csv
    output: fleet
    resources: {shards: 16, gpus: 1, cpus: 4, memory: 16G}
