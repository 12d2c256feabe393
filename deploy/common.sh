# Shared by the batch scripts. They find it through LIDAR_DASK_DEPLOY, since Slurm runs a copy of them.

lidar_dask=${LIDAR_DASK:-lidar-dask}
TRY_AGAIN=75  # the status of a job that stopped in good order on SIGUSR1
FEW_CORES_PER_GPU=8

if ! command -v "$lidar_dask" > /dev/null; then
    echo "$lidar_dask is not found. Activate its environment before sbatch, or set LIDAR_DASK to its path." >&2
    exit 2
fi

# With GPUs allocated, it is an error not to use them. Without, the node's GPUs belong to other jobs.
if [[ -n ${SLURM_JOB_GPUS:-}${SLURM_GPUS_ON_NODE:-} ]]; then device=gpu; else device=cpu; fi

gpus=${SLURM_GPUS_ON_NODE:-0}
if (( gpus > 1 && SLURM_CPUS_ON_NODE < gpus * FEW_CORES_PER_GPU )) && [[ -z ${SLURM_CPUS_PER_GPU:-} ]]; then
    echo "Note: $gpus GPUs share $SLURM_CPUS_ON_NODE cores, and will wait for them. per-gpu.sbatch asks for more." >&2
fi

# Runs `lidar-dask submit "$@"` with `defaults`, and sets `status`. On Slurm's warning it finishes the tiles in hand.
# If the first argument is submit, classify, raster, map or train, it runs that command on the others.
submit() {
    local again=() warned= command=submit
    if [[ ${1:-} =~ ^(submit|classify|raster|map|train)$ && ! -e $1 ]]; then command=$1; shift; fi
    if (( ${SLURM_RESTART_COUNT:-0} > 0 )); then again=(--resume); fi
    trap '' USR1  # inherited, so that a warning during start-up does not kill the job
    "$lidar_dask" "$command" "${defaults[@]}" "$@" "${again[@]}" &
    local job=$!
    trap 'warned=1' USR1
    while kill -0 "$job" 2> /dev/null; do
        if [[ -n $warned ]]; then kill -USR1 "$job" 2> /dev/null || true; fi
        sleep 0.5
    done
    status=0
    wait "$job" || status=$?
}

# Ends the script with that status, or puts it back in the queue, where the next run resumes.
finish() {
    if (( status == TRY_AGAIN )); then
        echo "Requeueing job $SLURM_JOB_ID."
        scontrol requeue "$SLURM_JOB_ID"
    fi
    exit "$status"
}
