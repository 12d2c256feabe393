"""status: of an output folder, of a cluster, or of both."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from .. import text
from ..errors import ClusterError, RequestError
from ..reporting.folder import FolderStatus
from ..spec.settings import Settings
from ..spec.url import absolute

if TYPE_CHECKING:
    from ..cluster.monitor import ClusterStatus, WorkerView

STATUS_VERSION = 1


def status(folder: str | None, cluster: str | None, config: str | None, as_json: bool) -> int:
    """With a folder, its job is the one shown, and a cluster only adds the workers."""
    cluster = Settings.of({"cluster": cluster}, config).cluster
    if folder is None and cluster is None:
        raise RequestError("Name a job's output folder, or the cluster's file with --cluster FILE.")
    result: dict[str, Any] = {"version": STATUS_VERSION, "dashboard": None, "jobs": [], "workers": []}
    lines = []
    if folder is not None:
        own = FolderStatus.read(absolute(folder))
        result["jobs"], lines = [own.to_dict()], str(own).splitlines()
    if cluster is not None:
        try:
            result["dashboard"], found = _ask(cluster)
        except ClusterError as error:
            if folder is None:
                raise
            result["cluster_error"] = str(error)
            lines.append(f"The cluster cannot be asked. {error}")
        else:
            result["workers"] = list(map(asdict, found.workers))
            lines += [f"Dashboard: {result['dashboard']}", *map(_worker_line, found.workers)]
            if folder is None:
                jobs = found.jobs.values()
                result["jobs"] = [
                    job.progress.to_dict() | {"folder": job.folder, "silent_seconds": job.silent_seconds}
                    for job in jobs
                ]
                lines += [line for job in jobs for line in job.shown.lines(job.folder)] or ["No jobs."]
    print(json.dumps(result, indent=1) if as_json else "\n".join(map(text.printable, lines)))
    return 0


def _ask(cluster: str) -> tuple[str, "ClusterStatus"]:
    """Its dashboard's address, and its status. Dask is slow to import, and a folder does not need it."""
    from ..cluster import scheduler_plugin
    from ..cluster.cluster_file import ClusterFile
    from ..cluster.launch import open_client

    with open_client(cluster) as client:
        return ClusterFile.read(cluster).dashboard, scheduler_plugin.status(client)


def _worker_line(worker: "WorkerView") -> str:
    engine = "CPU engine"
    if gpu := worker.gpu:
        engine = f"{gpu.name}, {gpu.utilization}% busy, {text.size(gpu.used_bytes)} of {text.size(gpu.pool_bytes)}"
    trouble = f". Silent: {worker.trouble}" if worker.trouble else ""
    return f"Worker {worker.address}: {engine}, {text.counted(worker.tasks, 'task')}{trouble}"
