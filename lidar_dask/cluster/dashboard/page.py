"""The page as a whole: the choice of a job, that job in words, and the panels."""

import html
import os
import time
from typing import Any

from bokeh.layouts import column, row
from bokeh.models import CustomJS, Select

from ...reporting.records import Status
from ...reporting.update import MapTile
from ..monitor import JobView, Monitor
from .stages import StageChart, bottleneck, transfers
from .style import text_block
from .tile_map import TileMap
from .workers import WorkerTable

PAGE = "lidar"
REFRESH_MILLISECONDS = 500
MOST_TILES_LISTED = 500
NEWEST = "newest"
SCROLLING = ":host { max-height: 16em !important; overflow-y: auto; }"
NO_JOB = (
    "<p>No job has run yet. Send tiles to this cluster with <code>lidar-dask submit --cluster FILE PATH...</code>, "
    "or from Python with <code>lidar_dask.submit(paths, client=client)</code>.</p>"
)


class Page:
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._shown: tuple[str, int] | None = None  # a job, and its revision
        self._choice = Select(name="choice", value=NEWEST, sizing_mode="stretch_width", max_width=600)
        self._summary, self._others = text_block("summary"), text_block("other jobs")
        self._failed, self._seams = text_block("failed", SCROLLING), text_block("seams", SCROLLING)
        self._map, self._stages, self._workers = TileMap(), StageChart(), WorkerTable()
        self._charts = row(
            self._map.root, self._stages.root, name="charts", sizing_mode="stretch_width", styles={"flex-wrap": "wrap"}
        )
        parts = (self._choice, self._summary, self._failed, self._charts, self._workers.root, self._seams, self._others)
        self.root = column(*parts, sizing_mode="stretch_width", styles={"padding": "8px 10px"})
        self.root.js_on_change("tags", CustomJS(code="heardFromScheduler()"))

    def update(self) -> None:
        monitor = self._monitor
        jobs = sorted(monitor.jobs.values(), key=lambda job: job.progress.active)[::-1]  # running and newest first
        if self._choice.value not in monitor.jobs:
            self._choice.value = NEWEST
        self._choice.options = [(NEWEST, "Follow the newest job"), *((job.progress.id, _option(job)) for job in jobs)]
        self._choice.visible, self._charts.visible = len(jobs) > 1, bool(jobs)
        if jobs:
            chosen = monitor.jobs.get(self._choice.value, jobs[0])
            self._show(chosen)
            _fill(self._others, "Other jobs", [_headline(job) for job in jobs if job is not chosen])
        else:
            self._summary.text = NO_JOB
            self._failed.visible = self._seams.visible = self._others.visible = False
        self._workers.show(monitor.status().workers, dict(monitor.samples))
        self.root.tags = [time.time()]  # tells the browser that we are still here

    def _show(self, job: JobView) -> None:
        recent = list(job.recent)
        self._summary.text = f"<p>{_headline(job)}</p><p>{bottleneck(recent)} {transfers(recent)}</p>"
        if self._shown == (job.progress.id, job.revision):
            return
        self._shown, tiles = (job.progress.id, job.revision), job.map_tiles.values()
        self._map.show(job)
        self._stages.show(recent)
        _list_tiles(self._failed, "Failed", [own for own in tiles if own.status == Status.FAILED], job.progress.failed)
        _list_tiles(self._seams, "With a seam", [own for own in tiles if own.seam], job.progress.seams)


def _option(job: JobView) -> str:
    return f"Job {job.progress.id} in {os.path.basename(job.folder)}: {job.summary().shown.state_in_words}"


def _headline(job: JobView) -> str:
    """Without a connection, an unfinished job's state is not known."""
    progress = job.summary().shown
    state = html.escape(str(progress))
    if progress.active:
        last = f"state unknown, {progress.finished:,}/{progress.tiles:,} tiles finished when last heard of"
        state = f'<span class="unless-lost">{state}</span><span class="if-lost">{last}</span>'
    return f"<b>Job {html.escape(progress.id)}</b>: {state}, in {html.escape(job.folder)}"


def _list_tiles(block: Any, title: str, tiles: list[MapTile], count: int) -> None:
    items = [f"<b>{html.escape(tile.name)}</b>: {html.escape(tile.cause)}" for tile in tiles[:MOST_TILES_LISTED]]
    if count > len(items):
        items.append(f"... and {count - len(items):,} more, which <code>lidar-dask status DIR --json</code> lists")
    _fill(block, f"{title} ({count:,})", items)


def _fill(block: Any, title: str, items: list[str]) -> None:
    """The items are HTML."""
    block.visible = bool(items)
    block.text = f"<h3>{title}</h3><ul>{''.join(f'<li>{item}</li>' for item in items)}</ul>" if items else ""


def build(monitor: Monitor, document: Any) -> None:
    """Fills one visitor's Bokeh document."""
    page = Page(monitor)
    page.update()
    document.title = "lidar-dask"
    document.add_root(page.root)
    document.js_on_event("document_ready", CustomJS(code="heardFromScheduler()"))
    document.add_periodic_callback(page.update, REFRESH_MILLISECONDS)
