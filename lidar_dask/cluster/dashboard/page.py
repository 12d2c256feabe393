"""The page as a whole: the choice of a job, that job in words, and the panels."""

import html
import time
from typing import Any

from bokeh.layouts import column, row
from bokeh.models import CustomJS, Select

from ...reporting.records import Status
from ...reporting.update import MapTile
from ..monitor import JobView, Monitor
from .jobs import JobText, OtherJobs, end_of_the_cluster, option, pace
from .stages import StageChart
from .style import text_block
from .tile_map import TileMap
from .workers import WorkerTable

MOST_TILES_LISTED = 500
NEWEST = "newest"
SCROLLING = ":host { max-height: 16em !important; overflow-y: auto; }"
NO_JOB = (
    "<p>No job has run yet. Send tiles to this cluster with <code>lidar-dask submit --cluster FILE PATH...</code>, "
    "or from Python with <code>lidar_dask.submit(paths, client=client)</code>.</p>"
)
# The choice is kept in the address, so that it outlasts a reload.
ON_CHOICE = """
const query = cb_obj.value == newest ? "" : `?job=${encodeURIComponent(cb_obj.value)}`;
history.replaceState(null, "", location.pathname + query);
"""
ON_UPDATE = """
const isLast = cb_obj.tags[1];
heardFromScheduler(isLast);
if (isLast) notice.tags = ["shown"];
"""


class Page:
    def __init__(self, monitor: Monitor, choice: str = NEWEST) -> None:
        self._monitor = monitor
        self.cluster_has_ended = False
        self._shown: tuple[str, int] | None = None  # a job, and its revision
        self._notice, self._no_job = text_block("notice"), text_block("no job", text=NO_JOB)
        self._choice = Select(name="choice", value=choice, sizing_mode="stretch_width", max_width=600)
        self._choice.js_on_change("value", CustomJS(args={"newest": NEWEST}, code=ON_CHOICE))
        self._job, self._pace, self._others = JobText(), text_block("pace"), OtherJobs()
        self._job.root.name = "summary"
        self._failed, self._notes, self._seams = (text_block(name, SCROLLING) for name in ("failed", "notes", "seams"))
        self._map, self._stages, self._workers = TileMap(), StageChart(), WorkerTable()
        self._charts = row(
            self._map.root, self._stages.root, name="charts", sizing_mode="stretch_width", styles={"flex-wrap": "wrap"}
        )
        above = (self._notice, self._no_job, self._choice, self._job.root, self._pace, self._failed, self._notes)
        below = (self._workers.root, self._seams, self._others.root)
        self.root = column(*above, self._charts, *below, sizing_mode="stretch_width", styles={"padding": "8px 10px"})
        self.root.js_on_change("tags", CustomJS(args={"notice": self._notice}, code=ON_UPDATE))

    @property
    def shows_the_end(self) -> bool:
        """Whether the browser has confirmed the notice that the cluster has ended."""
        return bool(self._notice.tags)

    def update(self) -> None:
        monitor, has_ended = self._monitor, self.cluster_has_ended
        jobs = list(reversed(monitor.jobs.values()))  # the newest first, whether or not it has ended
        if self._choice.value not in monitor.jobs:
            self._choice.value = NEWEST
        self._choice.options = [(NEWEST, "Follow the newest job"), *((job.progress.id, option(job)) for job in jobs)]
        self._choice.visible, self._no_job.visible = len(jobs) > 1 and not has_ended, not jobs and not has_ended
        self._job.root.visible = self._charts.visible = bool(jobs)
        chosen = monitor.jobs.get(self._choice.value, jobs[0] if jobs else None)
        if chosen:
            self._show(chosen)
        else:
            self._failed.visible = self._notes.visible = self._seams.visible = False
        self._others.show([job for job in jobs if job is not chosen], has_ended)
        self._workers.show(monitor.status().workers, dict(monitor.samples))
        self._workers.root.visible, self._notice.visible = not has_ended, has_ended
        self._notice.text = end_of_the_cluster(jobs) if has_ended else ""
        self.root.tags = [time.time(), has_ended]  # tells the browser that we are still here, or for the last time

    def _show(self, job: JobView) -> None:
        self._job.show(job, self.cluster_has_ended)
        self._pace.text = pace(job)
        _fill(self._notes, "Notes", [f'<span class="noted">{html.escape(note)}</span>' for note in job.notes])
        if self._shown == (job.progress.id, job.revision):
            return
        self._shown, tiles = (job.progress.id, job.revision), job.map_tiles.values()
        self._map.show(job)
        self._stages.show(list(job.recent))
        failed = [tile for tile in tiles if tile.status == Status.FAILED]
        _list_tiles(self._failed, "Failed", failed, job.progress.failed)
        _list_tiles(self._seams, "With a seam", [tile for tile in tiles if tile.seam], job.progress.seams)


def _list_tiles(block: Any, title: str, tiles: list[MapTile], count: int) -> None:
    items = [f"<b>{html.escape(tile.name)}</b>: {html.escape(tile.cause)}" for tile in tiles[:MOST_TILES_LISTED]]
    if count > len(items):
        items.append(f"... and {count - len(items):,} more, which <code>lidar-dask status DIR --json</code> lists")
    _fill(block, f"{title} ({count:,})", items)


def _fill(block: Any, title: str, items: list[str]) -> None:
    """The items are HTML."""
    block.visible = bool(items)
    block.text = f"<h3>{title}</h3><ul>{''.join(f'<li>{item}</li>' for item in items)}</ul>" if items else ""
