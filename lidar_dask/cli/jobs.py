"""submit, status and cancel."""

import json
import shlex
import signal
import textwrap
from dataclasses import asdict
from typing import Any

from .. import text
from ..cluster import scheduler_plugin
from ..cluster.cluster_file import ClusterFile
from ..cluster.launch import OwningClient, dashboard_of, open_client
from ..errors import RequestError
from ..jobs.job import AttachedJob, DryRun
from ..jobs.submit import start
from ..planning.plan import Plan, make_plan
from ..reporting.report import Report
from ..spec.settings import Settings
from .progress import TRY_AGAIN, follow

STATUS_VERSION = 1


def submit(paths: list[str], config: str | None = None, **options: Any) -> int:
    return run(paths, Settings.of(options, config))[1]


def run(paths: list[str], settings: Settings) -> tuple[Report | None, int]:
    early: list[int] = []  # signals that came before the job could take them
    signal.signal(signal.SIGUSR1, lambda number, frame: early.append(number))
    plan = make_plan(paths, settings)
    _show_plan(plan)
    job = start(plan)
    if isinstance(job, DryRun):
        return None, int(any(tile.error for tile in plan.tiles))
    if settings.cluster and (settings.workers or settings.tiles_in_flight):
        print("Note: workers and tiles_in_flight are those that the cluster was started with.")
    if isinstance(job, AttachedJob) and isinstance(client := job.driver.client, OwningClient):
        print(f"{client.worker_spec.describe()}.\nDashboard: {dashboard_of(client)}")
    elif settings.cluster:
        print(f"Dashboard: {text.printable(ClusterFile.read(settings.cluster).dashboard)}")
    if not isinstance(job, AttachedJob):
        print(
            f"Job {job.id} runs on. Follow it with: lidar-dask status --cluster {shlex.quote(settings.cluster or '')}"
        )
        return None, 0
    if early:
        job.cancel()
    report, status = follow(job.driver)
    print(report)
    if report.to_dict()["stopped"]:
        more = ", with --resume" if settings.overwrite and not settings.resume else ""
        print(f"To resume, run the same command again{more}.")
    return report, TRY_AGAIN if early and report.to_dict()["stopped"] else status


def _show_plan(plan: Plan) -> None:
    tiles = [tile for tile in plan.tiles if not tile.context]
    columns = [column.name for column in plan.settings.recipe().columns]
    context = f" and {len(plan.tiles) - len(tiles):,} more as context" if len(plan.tiles) > len(tiles) else ""
    print(
        f"{text.counted(len(tiles), 'tile')}{context}, {text.points(sum(tile.points for tile in tiles))} points, "
        f"{text.counted(len(columns), 'column')}. About {text.size(plan.needed_bytes)} to write in "
        f"{text.printable(plan.folder)} ({text.size(plan.free_bytes)} free)."
    )
    if not plan.settings.dry_run:
        return
    print(textwrap.fill(f"Columns: {', '.join(columns)}", 100, subsequent_indent="  "))
    for tile in plan.tiles:
        result = (
            "context"
            if tile.context
            else "has an output, redone only if it is out of date"
            if tile.existing
            else text.size(tile.estimate)
        )
        result = f"will fail: {tile.error}" if tile.error else f"{tile.points:,} points, {result}"
        print(text.printable(f"  {tile.name}: {result}"))


def status(cluster: str | None, config: str | None, as_json: bool) -> int:
    cluster = Settings.of({"cluster": cluster}, config).cluster_file()
    with open_client(cluster) as client:
        found, dashboard = scheduler_plugin.status(client), ClusterFile.read(cluster).dashboard
    if as_json:
        jobs = [job.progress.to_dict() | {"folder": job.folder} for job in found.jobs.values()]
        workers = list(map(asdict, found.workers))
        print(
            json.dumps({"version": STATUS_VERSION, "dashboard": dashboard, "jobs": jobs, "workers": workers}, indent=1)
        )
        return 0
    print(f"Dashboard: {text.printable(dashboard)}")
    for worker in found.workers:
        engine = "CPU engine"
        if gpu := worker.gpu:
            engine = f"{gpu.name}, {gpu.utilization}% busy, {text.size(gpu.used_bytes)} of {text.size(gpu.pool_bytes)}"
        print(f"Worker {worker.address}: {engine}, {text.counted(worker.tasks, 'task')}")
    for job in found.jobs.values():
        print(f"Job {job.progress.id}: {job.progress}, in {job.folder}")
    if not found.jobs:
        print("No jobs.")
    return 0


def cancel(cluster: str | None, config: str | None, job: str | None) -> int:
    with open_client(Settings.of({"cluster": cluster}, config).cluster_file()) as client:
        running = [key for key, own in scheduler_plugin.status(client).jobs.items() if own.progress.active]
        chosen = job or (running[0] if len(running) == 1 else "")
        if scheduler_plugin.halt(client, chosen) is None:
            choice = f"Name one of those running: {', '.join(running)}." if running else "No job is running."
            raise RequestError(f"Job {job} is not running. {choice}" if job else choice)
    print(f"Job {chosen} stops once the tiles in hand are done. Submit it again to resume.")
    return 0
