#!/bin/bash
# MPI pre-processing without --site: sbatch preprocess.sbatch cases.csv --machine machine.yaml -o data.h5
#SBATCH --job-name=cnnfd-preprocess --nodes=2 --ntasks-per-node=2 --time=30
# Ranks in separate containers cannot read each other's memory.
export MPIR_CVAR_CH4_CMA_ENABLE=0 UCX_POSIX_USE_PROC_LINK=n
srun --mpi=pmi2 --kill-on-bad-exit=1 apptainer run --no-eval "${CNNFD_IMAGE:-cnnfd.sif}" preprocess "$@"
