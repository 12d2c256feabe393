#!/bin/bash
# Runs one of the other scripts with cores and memory for each GPU. Its name comes first, and then its arguments:
#   sbatch --gres=gpu:8 deploy/per-gpu.sbatch job tiles/ -o enriched
# They cannot ask like this themselves, since Slurm then refuses --gres=none, --cpus-per-task and --mem.
#SBATCH --job-name=lidar-dask
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-gpu=16
#SBATCH --mem-per-gpu=32G
#SBATCH --time=02:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

script=${1:-}
if [[ ! $script =~ ^(job|nodes|serve)$ ]]; then
    echo "Give job, nodes or serve first, and then the arguments of that script." >&2
    exit 2
fi
shift
trap '' USR1  # a job sets its own trap, and a served cluster runs until the limit
source "${LIDAR_DASK_DEPLOY:-$SLURM_SUBMIT_DIR/deploy}/$script.sbatch"
