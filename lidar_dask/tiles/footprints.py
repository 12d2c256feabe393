"""Footprints: the boxes that hold a tile's points, and which tiles come near each other."""

import math
from collections.abc import Sequence

import numpy as np

from ..spec.grid import Frame

Footprint = list[list[float]]  # boxes that hold all of a tile's points: x0, y0, x1, y1 in metres
CELL_METRES = 128
MAX_BOXES = 32
LOOSENESS = 1.3  # a box may be this much larger than the cells in it
POINT_GAP = 0.5  # metres by which a tile's outermost points may fall short of its edge
OUTWARDS = np.array([-1, -1, 1, 1])
MARGIN = 1e-4  # metres, for rounding


def cell_shifts(frame: Frame) -> list[int]:
    return [min(max(math.ceil(math.log2(CELL_METRES / abs(step))), 0), 31) for step in frame.step[:2]]


def from_cells(cells: np.ndarray, frame: Frame) -> Footprint:
    """From the integer boxes of the cells: one box for an ordinary tile, more for strays and odd shapes."""
    corners = cells[cells[:, 0] <= cells[:, 2]].reshape(-1, 2, 2) * frame.step[:2] + frame.origin[:2]
    groups = [np.sort(corners, axis=1).reshape(-1, 4)] if len(corners) else []
    while 0 < len(groups) < MAX_BOXES:
        waste = [_area(hull(group)) - LOOSENESS * _area(group).sum() if len(group) > 1 else 0 for group in groups]
        if max(waste) <= 0:
            break
        group = groups.pop(int(np.argmax(waste)))
        centres = group[:, :2] + group[:, 2:]
        along = centres[:, np.argmax(np.ptp(centres, axis=0))]
        lower = along < (along.min() + along.max()) / 2
        lower[0] |= not lower.any()
        groups += [group[lower], group[~lower]]
    return [hull(group).tolist() for group in groups]


def hull(boxes: np.ndarray) -> np.ndarray:
    return np.concatenate([boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)])


def _area(boxes: np.ndarray) -> np.ndarray:
    """With a metre added to each side, so that lines and single points have an area too."""
    return (boxes[..., 2] - boxes[..., 0] + 1) * (boxes[..., 3] - boxes[..., 1] + 1)


def area(boxes: Footprint) -> float:
    return float(_area(np.reshape(boxes, (-1, 4))).sum())


def widened(boxes: Footprint, reach: float, frame: Frame) -> np.ndarray:
    """Boxes in a frame's integers that hold every point within reach of these."""
    corners = np.reshape(boxes, (-1, 2, 2)) + np.array([[-1], [1]]) * (reach + MARGIN)
    steps = ((corners - frame.origin[:2]) / frame.step[:2]).clip(-(2.0**32), 2.0**32)
    low, high = ordered(steps[:, 0], steps[:, 1])
    return np.hstack([np.floor(low), np.ceil(high)]).astype(np.int64)


def ordered(one: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A box's low and high corner, which a negative scale swaps. A sort would give up the GIL, however short."""
    return np.minimum(one, other), np.maximum(one, other)


def borders(footprints: Sequence[Footprint], reach: float) -> np.ndarray:
    """The pairs of tiles that come within reach of each other, lower number first."""
    owners = np.repeat(np.arange(len(footprints)), [len(boxes) for boxes in footprints])
    boxes = np.array([box for boxes in footprints for box in boxes], float).reshape(-1, 4)
    first, second = (owners[own] for own in _touching(boxes + OUTWARDS * (reach + MARGIN) / 2))
    codes = np.unique((first * len(footprints) + second)[first != second])
    return np.column_stack(np.divmod(codes, max(len(footprints), 1)))


def are_near(one: Footprint, other: Footprint, reach: float) -> bool:
    return any(max(a[0] - b[2], b[0] - a[2], a[1] - b[3], b[1] - a[3]) <= reach + MARGIN for a in one for b in other)


def lies_within(boxes: Footprint, cover: Footprint) -> bool:
    """Whether each box lies in one of the cover's."""
    return all(any(c[0] <= b[0] and c[1] <= b[1] and b[2] <= c[2] and b[3] <= c[3] for c in cover) for b in boxes)


def grown(boxes: Footprint, metres: float) -> Footprint:
    return (np.reshape(boxes, (-1, 4)) + OUTWARDS * metres).tolist() if metres else boxes


def _touching(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of boxes that meet, lower number first: down a tree of their bounds, all pairs of a level at once."""
    order = np.argsort(_z_order(boxes), kind="stable")
    levels = [boxes[order]]
    while len(levels[-1]) > 1:
        starts = np.arange(0, len(levels[-1]), 2)
        levels.append(
            np.hstack([np.minimum.reduceat(levels[-1][:, :2], starts), np.maximum.reduceat(levels[-1][:, 2:], starts)])
        )
    first: np.ndarray = np.zeros(min(len(boxes), 1), np.int64)
    second = first
    for level in levels[-2::-1]:
        first, second = (2 * first[:, None] + [0, 0, 1, 1]).ravel(), (2 * second[:, None] + [0, 1, 0, 1]).ravel()
        valid = (first <= second) & (second < len(level))
        first, second = first[valid], second[valid]
        for axis in (0, 1):
            meet = (level[first, axis] <= level[second, 2 + axis]) & (level[second, axis] <= level[first, 2 + axis])
            first, second = first[meet], second[meet]
    return np.minimum(order[first], order[second]), np.maximum(order[first], order[second])


def _z_order(boxes: np.ndarray) -> np.ndarray:
    """Morton codes of the centres' ranks. With coordinates, one far stray would give all other boxes one code."""
    codes = np.zeros(len(boxes), np.int64)
    for axis in (0, 1):
        centres = boxes[:, axis] + boxes[:, 2 + axis]
        ranks = np.searchsorted(np.sort(centres), centres)
        for bit in range(len(boxes).bit_length()):
            codes |= (ranks >> bit & 1) << (2 * bit + axis)
    return codes


def main_box(boxes: Footprint) -> list[float]:
    """The largest box, which holds most of the tile."""
    return max(boxes, key=lambda box: (box[2] - box[0]) * (box[3] - box[1]), default=[0.0] * 4)


def covered_share(boxes: Footprint, cover: Footprint) -> float:
    """The share of the boxes' area that the cover takes up, given a little more for the gaps between points."""
    boxes, covered = grown(boxes, MARGIN), 0.0  # so that a line or a spot has an area
    for box in boxes:
        parts = np.clip(np.reshape(grown(cover, POINT_GAP), (-1, 2, 2)), box[:2], box[2:])  # each one's corners
        xs, ys = (np.array(sorted(set(parts[..., axis].ravel().tolist()))) for axis in (0, 1))
        along_x, along_y = (
            (parts[:, :1, axis] <= edges[:-1]) & (edges[1:] <= parts[:, 1:, axis])
            for axis, edges in enumerate((xs, ys))
        )
        covered += np.diff(xs) @ (along_x.T @ along_y) @ np.diff(ys)
    return covered / sum((x1 - x0) * (y1 - y0) for x0, y0, x1, y1 in boxes) if boxes else 0.0


def most_covered_shares(boxes: Footprint, covers: Sequence[Footprint], reach: float) -> np.ndarray:
    """For many covers at once, each grown by `reach`: at least its `covered_share`, as overlaps count twice."""
    own = np.reshape(grown(boxes, MARGIN), (-1, 4))
    theirs = np.reshape([box for cover in covers for box in cover], (-1, 1, 4)) + OUTWARDS * (reach + POINT_GAP)
    sides = (np.minimum(own[:, 2:], theirs[..., 2:]) - np.maximum(own[:, :2], theirs[..., :2])).clip(0)
    owners = np.repeat(np.arange(len(covers)), [len(cover) for cover in covers])
    covered = np.bincount(owners, sides.prod(axis=2).sum(axis=1), len(covers))
    return covered / ((own[:, 2:] - own[:, :2]).prod(axis=1).sum() or 1)


def sweep(footprints: Sequence[Footprint], widest: float = math.inf) -> list[int]:
    """An order that crosses the survey's shorter side, so that few strips wait at any time.

    If that side has more than `widest` tiles, the survey is taken in bands, and every other band runs backwards.
    """
    boxes = np.array([main_box(boxes) for boxes in footprints]).reshape(-1, 4)
    if not len(boxes):
        return []
    centres, size = (boxes[:, :2] + boxes[:, 2:]) / 2, np.maximum(np.median(boxes[:, 2:] - boxes[:, :2], axis=0), 1)
    steps = (centres - centres.min(axis=0)) / size
    along = int(np.argmax(steps.max(axis=0)))
    places, column = np.unique(np.rint(steps[:, 1 - along]), return_inverse=True)
    bands = max(1, math.ceil(len(places) / max(widest, 1)))
    band = column // math.ceil(len(places) / bands)
    return np.lexsort([steps[:, 1 - along], np.where(band % 2, -1, 1) * np.rint(steps[:, along]), band]).tolist()
