#!/bin/bash
# Runs one job on several nodes. The first argument is the network interface between them:
#   sbatch --nodes=4 deploy/nodes.sbatch ib0 tiles/ -o enriched
#   sbatch --nodes=4 deploy/nodes.sbatch ib0 classify raw/ --model ign.model -o classified
# Its cores and memory suit one GPU a node. For several, run it through per-gpu.sbatch.
#SBATCH --job-name=lidar-dask
#SBATCH --nodes=2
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

interface=${1:?Give the network interface first, such as ib0, and then the arguments of lidar-dask submit.}
shift
file=$SLURM_SUBMIT_DIR/.lidar-dask-$SLURM_JOB_ID-${SLURM_RESTART_COUNT:-0}.json  # every node must see it
shared=(--cluster "$file" --interface "$interface" --device "$device")

trap '' USR1
"$lidar_dask" cluster "${shared[@]}" &
cluster=$!
trap 'kill "$cluster" 2> /dev/null || true; wait' EXIT
until [[ -e $file ]]; do
    kill -0 "$cluster" 2> /dev/null || exit 2
    sleep 0.5
done

# The workers of the other nodes end with the cluster. The job does not wait for them to join.
others=$((SLURM_JOB_NUM_NODES - 1))
if (( others > 0 )); then
    srun --nodes="$others" --ntasks="$others" --exclude="$SLURMD_NODENAME" \
        ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} "$lidar_dask" worker "${shared[@]}" &
fi

defaults=(--cluster "$file")
submit "$@"
finish
