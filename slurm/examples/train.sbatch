#!/bin/bash
# DDP training without --site: sbatch train.sbatch data.h5 -o model
# It resumes from its checkpoint when it is pre-empted or submitted again.
#SBATCH --job-name=cnnfd-train --nodes=1 --ntasks-per-node=4 --gpus-per-node=4 --cpus-per-task=8
#SBATCH --time=4:00:00 --requeue --open-mode=append
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=1 \
    apptainer run --nv --no-eval "${CNNFD_IMAGE:-cnnfd-cuda.sif}" train --method unet --device cuda "$@"
