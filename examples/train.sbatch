#!/bin/bash
# Trains under Slurm, on nodes that have the cluster mounted. A job that is preempted is queued again,
# and resumes at the exact sample, on however many nodes it then gets. From the checkout:
#
#   sbatch examples/train.sbatch /mnt/data/shapes/.snapshots/v1 /mnt/data/shapes.pt
#
#SBATCH --job-name=train-shapes
#SBATCH --nodes=1-4
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=2
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

export MILLRACE_JOB=$SLURM_JOB_NAME-$SLURM_JOB_ID # In `millrace top`. By default, the id alone.
export MASTER_ADDR=$SLURMD_NODENAME MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))

# shellcheck disable=SC2016 # Each task has values of its own.
srun --kill-on-bad-exit bash -c 'RANK=$SLURM_PROCID WORLD_SIZE=$SLURM_NTASKS exec python "$@"' \
  task examples/train_classifier.py "$@"
