# A site with a GPU partition. Build its image with: containers/build cuda cnnfd-cuda.sif
partition: compute
account: my-project
qos: normal
modules: [apptainer]
image: ../cnnfd-cuda.sif
binds: [/scratch]
mpi: pmi2
array_size: 500
array_throttle: 50
sbatch: {mail-type: FAIL}
gpu_partition: gpu
resources:
  default: {cpus: 4, memory: 16G, time: 60}
  preprocess: {ranks: 16, cpus: 1, memory: 64G}
  # One GPU trains the default network faster than several. For --recipe paper, raise gpus and ranks together.
  unet: {gpus: 1, ranks: 1, cpus: 8, memory: 64G, time: "04:00:00"}
