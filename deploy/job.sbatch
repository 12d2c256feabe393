#!/bin/bash
# Runs one job on one node, and returns its status. The arguments are those of `lidar-dask submit`:
#   sbatch deploy/job.sbatch tiles/ -o enriched --features full
# or those of classify, raster, map or train, after that word:
#   sbatch deploy/job.sbatch classify raw/ --model ign.model -o classified
# Its cores and memory suit one GPU. For several, run it through per-gpu.sbatch.
#SBATCH --job-name=lidar-dask
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=16
#SBATCH --mem=32G
#SBATCH --time=02:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail
source "${LIDAR_DASK_DEPLOY:-$SLURM_SUBMIT_DIR/deploy}/common.sh"

defaults=(--device "$device")
submit "$@"
finish
