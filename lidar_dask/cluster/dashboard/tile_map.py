"""The map of a job's tiles."""

import math
from typing import Any

import numpy as np
from bokeh.models import ColumnDataSource, CustomJS, HoverTool

from ...reporting.records import Status
from ...reporting.update import MapTile
from ..monitor import JobView
from .style import chart, legend, panel, text_block, tooltip

COLOURS = {
    "not started": "#c4c4c4",
    "running": "#f2b134",
    "done": "#3a9d5d",
    "already up to date": "#8fc1e3",
    "with a seam": "#9c5fb5",
    "failed": "#d1342f",
}
EDGES = ("x0", "y0", "x1", "y1")
WIDEST_GAP = 2  # in tiles; wider ones are drawn as this
SMALLEST_PIXELS = 4  # of a tile, however large the survey
MOST_OUTLINED = 2500  # with more tiles, the outlines would hide them
# Once a visitor has panned, Bokeh no longer follows the data, and another job's tiles could be out of sight.
# A tooltip would go on showing a former tile until the pointer moved.
ON_OTHER_TILES = """
cb_obj.reset.emit();
Bokeh.index.find_one(hover)?.ttmodels.forEach(tooltip => tooltip.clear());
"""


class TileMap:
    def __init__(self) -> None:
        self._source = ColumnDataSource({key: [] for key in (*EDGES, "x", "y", "name", "cause", "status", "colour")})
        self._source.name = "tiles"
        self._shown: tuple[str, list[list[float] | None]] | None = None  # a job, and its tiles' boxes
        plot = self._plot = chart("map", match_aspect=True, tools="pan,wheel_zoom,reset", toolbar_location="right")
        plot.scatter("x", "y", marker="square", size=SMALLEST_PIXELS, color="colour", line_width=0, source=self._source)
        self._squares = plot.quad("x0", "x1", "y1", "y0", fill_color="colour", line_color="white", source=self._source)
        hover = HoverTool(tooltips=tooltip("@name: @status", "@cause"), renderers=[self._squares], visible=False)
        plot.add_tools(hover)
        plot.axis.visible = plot.grid.visible = False
        plot.toolbar.logo = None
        plot.js_on_change("tags", CustomJS(args={"hover": hover}, code=ON_OTHER_TILES))
        self._title = text_block("map title")
        self.root = panel(self._title, plot, text_block("map legend", text=legend(COLOURS)))

    def show(self, job: JobView) -> None:
        tiles, data = job.map_tiles, self._source.data
        states = [_state_of(tile, number in job.in_hand) for number, tile in tiles.items()]
        looks = {
            "status": states,
            "colour": [COLOURS[state] for state in states],
            "cause": [tile.cause for tile in tiles.values()],
        }
        boxes = [tile.box for tile in tiles.values()]
        if self._shown == (job.progress.id, boxes):
            patches = {
                key: [(row, new) for row, (old, new) in enumerate(zip(data[key], values, strict=True)) if old != new]
                for key, values in looks.items()
            }
            if any(patches.values()):
                self._source.patch({key: changes for key, changes in patches.items() if changes})
            return
        self._shown = job.progress.id, boxes
        drawn, shortened = arrange(boxes)
        places: dict[str, Any] = dict(zip(EDGES, drawn.T, strict=True))
        places |= {"x": drawn[:, ::2].mean(axis=1), "y": drawn[:, 1::2].mean(axis=1)}
        self._source.data = places | looks | {"name": [tile.name for tile in tiles.values()]}
        self._squares.glyph.line_alpha = float(len(boxes) <= MOST_OUTLINED)
        self._plot.tags = [job.progress.id, job.progress.state == "locating"]
        remarks = ["wide gaps are shortened"] if shortened else []
        remarks += [f"the first {len(boxes):,}"] if len(boxes) < job.progress.tiles else []
        self._title.text = f"<h3>Tiles of job {job.progress.id} <small>{', '.join(remarks)}</small></h3>"


def _state_of(tile: MapTile, in_hand: bool) -> str:
    if tile.status == Status.PENDING:
        return "running" if in_hand else "not started"
    if tile.seam:
        return "with a seam"
    return "already up to date" if tile.status == Status.KEPT else tile.status.value


def arrange(boxes: list[list[float] | None]) -> tuple[np.ndarray, bool]:
    """Where to draw each box, from an origin of zero, and whether gaps were shortened to bring distant sites together.

    Tiles whose place is unknown, or is nonsense from a damaged header, stand in rows below the others.
    """
    drawn = np.array([box or [math.nan] * 4 for box in boxes], float).reshape(-1, 4)
    known = np.isfinite(drawn).all(axis=1) & (drawn[:, :2] <= drawn[:, 2:]).all(axis=1)
    side, shortened = 1.0, False
    if known.any():
        placed = drawn[known]
        side = max(side, float(np.median((placed[:, 2:] - placed[:, :2]).max(axis=1))))
        for spans in (placed[:, ::2], placed[:, 1::2]):
            order = np.argsort(spans[:, 0])
            gaps = spans[order[1:], 0] - np.maximum.accumulate(spans[order[:-1], 1])
            excess = (gaps - WIDEST_GAP * side).clip(0)
            spans[order] -= (spans[order[0], 0] + np.concatenate([[0], np.cumsum(excess)]))[:, None]
            shortened |= bool(excess.any())
        drawn[known] = placed
    row, place = np.divmod(np.arange(np.count_nonzero(~known)), math.isqrt(len(boxes)) + 1)
    drawn[~known] = side * np.stack([place, -row - 1.25, place + 1, -row - 0.25], axis=1)
    return drawn, shortened
