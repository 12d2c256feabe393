"""Which cells a tile answers for. Between them, the tiles must give every cell that the merged cloud would.

A tile takes the cells whose centre lies in its footprint. It leaves alone the others whose centre lies in a
neighbour's. Of the rest, it takes those that it touches or can fill, and the terrain under triangles that have a corner
in its footprint: so a void between tiles is spanned too. A cell that two tiles take gets the same value from both.
"""

from dataclasses import dataclass

import numpy as np

from ..spec.maps import Grid
from .window import Window

STRAY_METRES = 2000.0  # from the rest of its tile, or that tile's length if that is more
STRAY_AREA = 10_000.0  # square metres, which a box of strays does not reach


def without_strays(footprint: list[list[float]]) -> list[list[float]]:
    """Without the small boxes that lie far from the others. The largest always stays: neighbours count on it."""
    if len(footprint) < 2:
        return footprint
    boxes = np.array(footprint)
    sides = boxes[:, 2:] - boxes[:, :2]
    main = sides.prod(axis=1).argmax()
    is_near = (boxes[:, None, :2] - boxes[:, 2:]).max(axis=2) <= max(STRAY_METRES, sides[main].max())
    stays = (sides.prod(axis=1) >= STRAY_AREA) | (np.arange(len(boxes)) == main)
    for _ in boxes:
        stays = (is_near & is_near.T)[stays].any(axis=0)
    return [box for box, is_staying in zip(footprint, stays, strict=True) if is_staying]


@dataclass(frozen=True)
class Territory:
    grid: Grid
    boxes: np.ndarray  # of its footprint: x0, y0, x1, y1 in steps
    neighbours: np.ndarray  # boxes whose cells other tiles take

    @classmethod
    def of(cls, grid: Grid, footprint: list[list[float]], neighbours: list[list[float]]) -> "Territory":
        """From boxes in metres. They are widened by a step, for rounding."""
        boxes = [[round(grid.steps(edge)) for edge in box] for box in (*footprint, *neighbours)]
        steps = np.array(boxes, np.int64).reshape(-1, 4) + np.array([-1, -1, 1, 1])
        return cls(grid, steps[: len(footprint)], steps[len(footprint) :])

    @property
    def window(self) -> Window:
        """Around the cells that it touches."""
        return Window.touching(
            np.concatenate([self.boxes[:, :2].min(axis=0), self.boxes[:, 2:].max(axis=0)]), self.grid
        )

    def near(self, window: Window, cells: int) -> np.ndarray:
        """Marks the cells that it touches, and those up to so many further."""
        return _marked(window, [Window.touching(box, self.grid).grown(cells) for box in self.boxes])

    def inside(self, window: Window) -> np.ndarray:
        return _marked(window, [Window.centred_in(box, self.grid) for box in self.boxes])

    def open(self, window: Window) -> np.ndarray:
        """Marks the cells that it does not leave to a neighbour."""
        return self.inside(window) | ~_marked(window, [Window.centred_in(box, self.grid) for box in self.neighbours])


def _marked(window: Window, parts: list[Window]) -> np.ndarray:
    marks = np.zeros(window.shape, bool)
    for part in parts:
        marks[part.within(window)] = True
    return marks
