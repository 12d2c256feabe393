"""The page /lidar of Dask's dashboard. It only shows."""

import html
import math
import time
from typing import Any

from bokeh.layouts import column, row
from bokeh.models import ColumnDataSource, Div, HoverTool, Legend, LegendItem
from bokeh.palettes import Category10
from bokeh.plotting import figure

from .. import text
from ..reporting.records import Status, TileRecord
from .monitor import JobView, Monitor

PAGE = "lidar"
REFRESH_MILLISECONDS = 500
MOST_JOBS_LISTED = 5
STATES = {"waiting": "#d0d0d0", "running": "#f2b134", "done": "#3a9d5d", "failed": "#d1342f"}
BARS = {  # label: colour, and the stages that it adds up
    "read": ("#9ecae1", ("read",)),
    "upload": ("#fdae6b", ("upload",)),
    "decode": ("#a1d99b", ("decode",)),
    "search and features": ("#756bb1", ("index", "features")),
    "encode": ("#31a354", ("encode",)),
    "download": ("#e6550d", ("download",)),
    "write": ("#3182bd", ("write",)),
}
TRANSFERS = ("upload", "download")


def bottleneck(recent: list[TileRecord]) -> str:
    """What the latest tiles spent most of their time on."""
    spent = dict.fromkeys(("the disk", "the host codec", "transfers", "the GPU", "the CPU's search and features"), 0.0)
    for tile in recent:
        seconds = tile.seconds
        spent["the disk"] += seconds["read"] + seconds["write"]
        spent["transfers"] += seconds["upload"] + seconds["download"]
        spent["the GPU" if tile.engine == "gpu" else "the CPU's search and features"] += (
            seconds["index"] + seconds["features"]
        )
        for stage, codec in (("decode", tile.decoder), ("encode", tile.encoder)):
            spent["the GPU" if (codec or "").startswith("gpu") else "the host codec"] += seconds[stage]
    name = max(spent, key=spent.__getitem__)
    return (
        f"Limited by {name}: {spent[name] / sum(spent.values()):.0%} of the latest tiles' time." if spent[name] else ""
    )


def _transfer(tiles: list[TileRecord], stage: str) -> str:
    size, seconds = sum(getattr(tile, f"{stage}_bytes") for tile in tiles), sum(tile.seconds[stage] for tile in tiles)
    return (
        f"{text.size(size / len(tiles))} at {size / seconds / 1e9:.1f} GB/s"
        if seconds
        else text.size(size / len(tiles))
    )


def _state_shown(job: JobView, number: int) -> str:
    status = job.map_tiles[number].status
    if status == Status.PENDING:
        return "running" if number in job.in_hand else "waiting"
    return "failed" if status == Status.FAILED else "done"


def _plot(title: str, height: int, **options: Any) -> Any:
    return figure(
        title=title, height=height, sizing_mode="stretch_width", **{"tools": "", "toolbar_location": None, **options}
    )


class Page:
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._shown: tuple[str, int] | None = None
        self._summary = Div(
            name="summary", disable_math=True, sizing_mode="stretch_width", styles={"font-size": "15px"}
        )

        self._tiles = ColumnDataSource(self._map_data(None), name="tiles")
        tile_map = _plot(
            "Tiles", 400, match_aspect=True, tools="pan,wheel_zoom,reset", toolbar_location="above", name="map"
        )
        tile_map.quad("x0", "x1", "y1", "y0", fill_color="colour", line_color="white", source=self._tiles)
        tile_map.add_tools(HoverTool(tooltips=[("tile", "@name"), ("state", "@status"), ("error", "@error")]))
        tile_map.axis.visible = tile_map.grid.visible = False
        keys = [
            LegendItem(label=state, renderers=[tile_map.scatter([math.nan], [math.nan], marker="square", color=colour)])
            for state, colour in STATES.items()
        ]
        tile_map.add_layout(Legend(items=keys, orientation="horizontal", border_line_color=None), "below")

        self._stages = ColumnDataSource(self._stage_data([]), name="stages")
        stages = _plot("Seconds by stage, latest tiles", 400)
        bars = stages.vbar_stack(
            list(BARS),
            x="order",
            width=0.85,
            line_width=0,
            color=[colour for colour, _ in BARS.values()],
            source=self._stages,
        )
        self._keys = {label: LegendItem(label=label, renderers=[bar]) for label, bar in zip(BARS, bars, strict=True)}
        stages.add_layout(Legend(items=list(self._keys.values())[::-1], border_line_color=None), "right")
        stages.add_tools(
            HoverTool(tooltips=[("tile", "@name"), ("stage", "$name, @$name{0.000} s"), ("transfers", "@transfers")])
        )
        stages.xaxis.visible = stages.xgrid.visible = False
        stages.y_range.start = 0

        self._gpus = ColumnDataSource(self._gpu_data(), name="gpus")
        gauges = []
        for title, values, more in (
            ("GPU utilisation (%)", "busy", {"y_range": (0, 103)}),
            ("GPU memory in use (GB)", "used", {}),
        ):
            gauges.append(_plot(title, 230, x_axis_label="seconds ago", **more))
            gauges[-1].multi_line("ago", values, color="colour", line_width=2, source=self._gpus)
            gauges[-1].add_tools(HoverTool(tooltips=[("worker", "@worker")]))
            gauges[-1].y_range.start, gauges[-1].x_range.flipped = 0, True
        self._gauges = row(*gauges, sizing_mode="stretch_width", name="gauges")
        self.root = column(
            self._summary,
            row(tile_map, stages, sizing_mode="stretch_width"),
            self._gauges,
            sizing_mode="stretch_width",
            margin=10,
        )

    def update(self) -> None:
        jobs = sorted(self._monitor.jobs.values(), key=lambda job: job.progress.active)[
            ::-1
        ]  # running and newest first
        job = jobs[0] if jobs else None
        recent = list(job.recent) if job else []
        on_gpu = [tile for tile in recent if tile.engine == "gpu"]
        lines = [f"Job {own.progress.id}: {own.progress}, in {own.folder}" for own in jobs[:MOST_JOBS_LISTED]]
        lines.insert(1, bottleneck(recent) if jobs else "No job has run yet.")
        if on_gpu:
            lines[1] += f" A tile uploads {_transfer(on_gpu, 'upload')}, and downloads {_transfer(on_gpu, 'download')}."
        self._summary.text = "<br>".join(html.escape(line) for line in lines if line)
        for stage in TRANSFERS:
            self._keys[stage].visible = bool(on_gpu)
        self._gauges.visible = bool(self._monitor.samples)
        self._gpus.data = self._gpu_data()
        if job is not None and self._shown != (job.progress.id, job.revision):
            self._shown = job.progress.id, job.revision
            self._tiles.data, self._stages.data = self._map_data(job), self._stage_data(recent)

    @staticmethod
    def _map_data(job: JobView | None) -> dict[str, list[Any]]:
        """Tiles whose place is unknown stand in a row below the others."""
        tiles = list(job.map_tiles.values()) if job else []
        states = [_state_shown(job, number) for number in job.map_tiles] if job else []
        placed = [tile.box for tile in tiles if tile.box]
        left, bottom = (min((box[axis] for box in placed), default=0) for axis in (0, 1))
        side = max(placed[0][2] - placed[0][0], 1) if placed else 1
        spare = (
            [left + i * side, bottom - 0.5 * side, left + (i + 1) * side, bottom - 0.1 * side]
            for i in range(len(tiles))
        )
        boxes = [tile.box or next(spare) for tile in tiles]
        return {
            **{name: [box[axis] for box in boxes] for axis, name in enumerate(("x0", "y0", "x1", "y1"))},
            "name": [tile.name for tile in tiles],
            "error": [tile.error for tile in tiles],
            "status": states,
            "colour": [STATES[state] for state in states],
        }

    @staticmethod
    def _stage_data(recent: list[TileRecord]) -> dict[str, list[Any]]:
        return {
            "order": list(range(len(recent))),
            "name": [text.printable(tile.name) for tile in recent],
            "transfers": [
                ", ".join(f"{stage} {_transfer([tile], stage)}" for stage in TRANSFERS)
                if tile.engine == "gpu"
                else "none"
                for tile in recent
            ],
            **{
                label: [sum(tile.seconds[stage] for stage in stages) for tile in recent]
                for label, (_, stages) in BARS.items()
            },
        }

    def _gpu_data(self) -> dict[str, list[Any]]:
        samples, now = self._monitor.samples, time.time()
        return {
            "worker": list(samples),
            "colour": [Category10[10][number % 10] for number in range(len(samples))],
            "ago": [[now - when for when, _ in own] for own in samples.values()],
            "busy": [[gpu.utilization for _, gpu in own] for own in samples.values()],
            "used": [[gpu.used_bytes / 1e9 for _, gpu in own] for own in samples.values()],
        }


def build(monitor: Monitor, document: Any) -> None:
    """Fills one visitor's Bokeh document."""
    page = Page(monitor)
    page.update()
    document.title = "lidar-dask"
    document.add_root(page.root)
    document.add_periodic_callback(page.update, REFRESH_MILLISECONDS)
