#!/bin/bash
# Serves a cluster on one node until the time limit or scancel. The arguments are those of `lidar-dask cluster`:
#   sbatch deploy/serve.sbatch --cluster cluster.json --interface ib0
# Its cores and memory suit one GPU. For several, run it through per-gpu.sbatch.
#SBATCH --job-name=lidar-dask-cluster
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=16
#SBATCH --mem=32G
#SBATCH --time=08:00:00
set -euo pipefail
source "${LIDAR_DASK_DEPLOY:-$SLURM_SUBMIT_DIR/deploy}/common.sh"

exec "$lidar_dask" cluster --device "$device" "$@"
