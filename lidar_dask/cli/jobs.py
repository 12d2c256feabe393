"""submit, status and cancel."""

import json
import shlex
import signal
import textwrap
from typing import Any

from .. import text
from ..cluster import scheduler_plugin
from ..cluster.cluster_file import ClusterFile
from ..cluster.launch import OwningClient, dashboard_of, open_client
from ..errors import RequestError
from ..jobs import job as jobs
from ..planning.plan import Plan, make_plan
from ..reporting.progress import describe
from ..reporting.report import Report
from ..spec.settings import Settings
from .progress import TRY_AGAIN, follow


def submit(paths: list[str], config: str | None = None, **options: Any) -> int:
    return run(paths, Settings.of(options, config))[1]


def run(paths: list[str], settings: Settings) -> tuple[Report | None, int]:
    early: list[int] = []
    signal.signal(signal.SIGUSR1, lambda number, frame: early.append(number))
    plan = make_plan(paths, settings)
    _show_plan(plan)
    if settings.dry_run:
        plan.check_space()
        return None, int(any(tile.error for tile in plan.tiles))
    if settings.cluster and (settings.workers or settings.tiles_in_flight):
        print("Note: workers and tiles_in_flight are those that the cluster was started with.")
    job = jobs.start(plan)
    if job._driver and isinstance(client := job._driver.client, OwningClient):
        print(f"{client.worker_spec.describe()}.\nDashboard: {dashboard_of(client)}")
    elif settings.cluster:
        print(f"Dashboard: {text.printable(ClusterFile.read(settings.cluster).dashboard)}")
    if settings.detach:
        print(
            f"Job {job.id} runs on. Follow it with: lidar-dask status --cluster {shlex.quote(settings.cluster or '')}"
        )
        return None, 0
    if early:
        job.cancel()
    report, status = follow(job)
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
        state = {"version": 1, "dashboard": ClusterFile.read(cluster).dashboard, **scheduler_plugin.status(client)}
    if as_json:
        print(json.dumps(state, indent=1))
        return 0
    print(f"Dashboard: {text.printable(state['dashboard'])}")
    for worker in state["workers"]:
        gpu, engine = worker["gpu"], "CPU engine"
        if gpu:
            memory = f"{text.size(gpu['used_bytes'])} of {text.size(gpu['pool_bytes'])}"
            engine = f"{gpu['name']}, {gpu['utilization']}% busy, {memory}"
        print(f"Worker {worker['address']}: {engine}, {text.counted(worker['tasks'], 'task')}")
    for job in state["jobs"]:
        print(f"Job {job['id']}: {describe(job)}, in {job['folder']}")
    if not state["jobs"]:
        print("No jobs.")
    return 0


def cancel(cluster: str | None, config: str | None, job: str | None) -> int:
    with open_client(Settings.of({"cluster": cluster}, config).cluster_file()) as client:
        running = [
            entry["id"]
            for entry in scheduler_plugin.status(client)["jobs"]
            if entry["state"] in scheduler_plugin.ACTIVE
        ]
        chosen = job or (running[0] if len(running) == 1 else "")
        if not scheduler_plugin.cancel(client, chosen):
            choice = f"Name one of those running: {', '.join(running)}." if running else "No job is running."
            raise RequestError(f"Job {job} is not running. {choice}" if job else choice)
    print(f"Job {chosen} stops once the tiles in hand are done. Submit it again to resume.")
    return 0
