"""submit, classify and cancel."""

import os
import shlex
import signal
import textwrap
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from .. import text
from ..cluster import scheduler_plugin
from ..cluster.cluster_file import ClusterFile
from ..cluster.launch import OwningClient, dashboard_of, open_client
from ..errors import RequestError
from ..jobs.forecast import Forecast
from ..jobs.job import AttachedJob, DryRun
from ..jobs.submit import start
from ..learning.request import classifying_request
from ..planning.plan import Plan, make_plan
from ..products.classes import Classes
from ..products.features import Features
from ..reporting import log
from ..reporting.progress import Phase
from ..reporting.report import MOST_SHOWN, Report
from ..spec.settings import Settings
from .progress import TRY_AGAIN, follow


def submit(paths: list[str], config: str | None = None, verbose: bool = False, **options: Any) -> int:
    return run(lambda: make_plan(paths, Features(Settings.of(options, config))), verbose)[1]


def classify(paths: list[str], config: str | None = None, verbose: bool = False, **options: Any) -> int:
    return run(lambda: make_plan(paths, Classes(*classifying_request(options, config))), verbose)[1]


def run(planner: Callable[[], Plan], verbose: bool = False, client: OwningClient | None = None) -> tuple[Any, int]:
    """Returns the result of the job's last step, and the exit status. Without a `client`, the settings name one."""
    early: list[int] = []  # signals that came before the job could take them
    signal.signal(signal.SIGUSR1, lambda number, frame: early.append(number))
    plan = planner()
    settings = plan.settings
    if not settings.dry_run:
        _show_plan(plan)
    job = start(plan, client)
    if isinstance(job, DryRun):
        _show_forecast(plan, job.forecast, verbose)
        return None, int(bool(job.forecast.failing))
    if settings.cluster and (settings.workers or settings.tiles_in_flight):
        print("Note: --workers and --tiles-in-flight are those that the cluster was started with.")
    if client is None and isinstance(job, AttachedJob) and isinstance(job.driver.client, OwningClient):
        show_cluster(job.driver.client)
    elif settings.cluster:
        print(f"Dashboard: {text.printable(ClusterFile.read(settings.cluster).dashboard)}")
    if not isinstance(job, AttachedJob):
        folder = text.printable(shlex.quote(plan.folder))
        print(f"Job {job.id} runs on. Follow it with: lidar-dask status {folder}")
        if verbose:
            print(f"Note: a detached job's events are only in its folder's {log.FILE_NAME}.")
        return None, 0
    if early:
        job.cancel()
    report, status = follow(job.driver, verbose)
    if not report.to_dict()["stopped"] or job.progress()["state"] == Phase.FAILED:
        print(Report(report.to_dict() | {"stopped": None}))  # a last step's error is raised below, and printed then
        return job.driver.last_step.result(), status
    print(report)
    if plan.product.can_resume:
        more = ", with --resume" if settings.overwrite and not settings.resume else ""
        print(f"To resume, run the same command again{more}.")
    return None, TRY_AGAIN if early else status


def show_cluster(client: OwningClient) -> None:
    print(f"{client.worker_spec.describe()}.\nDashboard: {dashboard_of(client)}")


def _show_plan(plan: Plan) -> None:
    tiles = [tile for tile in plan.tiles if not tile.context]
    context = f" and {len(plan.tiles) - len(tiles):,} more as context" if len(plan.tiles) > len(tiles) else ""
    where = f"to write in {plan.folder}"
    if plan.product.about().has_temporary_folder:
        where = f"of temporary files in {os.path.dirname(plan.folder)}"
    print(
        f"{text.counted(len(tiles), 'tile')}{context}, {text.points(sum(tile.points for tile in tiles))} points, "
        f"{plan.product.summary()}. About {text.size(plan.needed_bytes)} "
        f"{text.printable(where)} ({text.size(plan.free_bytes)} free)."
    )


def _show_forecast(plan: Plan, found: Forecast, verbose: bool) -> None:
    """Opens with the totals, and lists only the tiles that need attention."""
    redone = f" ({found.redone:,} of them out of date)" if found.redone else ""
    print(f"{found.to_do:,} to do{redone}, {found.up_to_date:,} up to date, {len(found.failing):,} failing.")
    _show_plan(plan)
    if columns := ", ".join(column.name for column in plan.product.columns):
        print(textwrap.fill(f"Columns: {columns}", 100, subsequent_indent="  "))
    for note in found.notes:
        print(f"Note: {text.printable(note)}")
    noted = defaultdict(list)
    for number in sorted(found.remarks):
        for remark in found.remarks[number]:
            noted[remark].append(plan.tiles[number].name)
    for lines in (
        [f"Will fail: {plan.tiles[number].name}: {error}" for number, error in sorted(found.failing.items())],
        [f"Note on {', '.join(names) if verbose else text.tiles(names)}: {remark}" for remark, names in noted.items()],
    ):
        for line in lines[: None if verbose else MOST_SHOWN]:
            print(text.printable(line))
        if len(lines) > MOST_SHOWN and not verbose:
            print(f"... and {len(lines) - MOST_SHOWN:,} more, which -v lists")


def cancel(cluster: str | None, config: str | None, job: str | None) -> int:
    with open_client(Settings.of({"cluster": cluster}, config).cluster_file()) as client:
        running = [key for key, view in scheduler_plugin.status(client).jobs.items() if view.progress.active]
        chosen = job or (running[0] if len(running) == 1 else "")
        if scheduler_plugin.halt(client, chosen) is None:
            choice = f"Name one of those running: {', '.join(running)}." if running else "No job is running."
            raise RequestError(f"Job {job} is not running. {choice}" if job else choice)
    print(f"Job {chosen} stops once the tiles in hand are done. Submit it again to resume.")
    return 0
