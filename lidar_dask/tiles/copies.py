"""Points that several tiles hold, as when each comes with a buffer of its neighbours' edges.

Two points are copies if they have the same X, Y and Z. A survey has true duplicates too, and a tile that holds one
holds them all. So where two tiles have m and n points at one spot, the larger of the two numbers is kept.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from .. import text
from ..engines.base import Points
from ..spec.grid import Frame, is_whole
from ..spec.tags import GROUND
from .footprints import Footprint, hull, ordered, widened
from .strips import Strip

SAMPLE_POINTS = 20_000  # of an overlap, which are enough to tell copies from other points
COPIED_SHARE = 0.02  # of an overlap's points. By chance, overlapping flight lines share about one in 10,000
SelectOwn = Callable[[Footprint], Strip]  # the tile's own points in some boxes
WIDEST_GAP = 0.75  # steps between boxes that may overlap: `_overlap` spares half a step, and this has room for rounding
EDGE_STEPS = 2  # of the grid: how far from one straight line the copies on an edge may lie

CURE = (
    "If the tiles have buffers, or share the points that lie exactly on their edges, run the job again with "
    "--buffered. If a tile is given twice, leave one out."
)
SHARED = (
    f"Tiles here hold copies of each other's points. Each counts twice in the features of the points near it. {CURE}"
)
MANY_SHARED = (
    f"Tiles here hold copies of each other's points, which count twice, so the features near them are wrong. {CURE}"
)
SHARED_EDGE = (
    "Neighbouring tiles share {} on their edges. Such a point counts twice, which slightly changes the features of "
    "the few around it. To count it once, run the job again with --buffered."
)
GROUND_DIFFERS = (
    "Copies of a point are ground in one tile and not in another, so heights near the edges depend on the tile. "
    "If the buffers have a class or flag of their own, leave them out with --ignore-classes or --ignore-withheld."
)


class _Band(NamedTuple):
    box: np.ndarray
    is_whole: bool  # whether it holds all of the overlap


def may_overlap(footprint: Footprint, strips: Sequence[Strip]) -> np.ndarray:
    """A mask of the strips whose boxes meet the tile's or another strip's. Only they can have copies."""
    meet = _meeting(strips, [hull(np.array(footprint))] if footprint else [])
    np.fill_diagonal(meet, False)
    return np.count_nonzero(meet[: len(strips)], axis=1) > 0


def _meeting(strips: Sequence[Strip], more: Sequence[np.ndarray] = ()) -> np.ndarray:
    """For each pair among the strips' boxes and some `more`, whether `_overlap` may find one."""
    frames = np.reshape([(strip.frame.step, strip.frame.origin) for strip in strips], (-1, 2, 3))[..., :2]
    corners = np.reshape([strip.extremes for strip in strips], (-1, 2, 3))[..., :2] * frames[:, :1] + frames[:, 1:]
    boxes = np.vstack([np.hstack(ordered(corners[:, 0], corners[:, 1])), *more])
    widest_gap = WIDEST_GAP * np.abs(frames[:, 0, 0]).max(initial=0)
    (x0, y0), (x1, y1) = boxes.T[:2, :, None], boxes.T[2:] + widest_gap
    reaches = (x0 <= x1) & (y0 <= y1)
    return reaches & reaches.T


def note_on_copies(footprint: Footprint, select_own: SelectOwn, strips: Sequence[Strip]) -> str | None:
    """None unless a strip shares points with the tile or with another strip. It looks at a sample of each overlap."""
    shares, on_edges = False, set[int]()  # the tile's own rows
    for first, second, band in _overlaps(footprint, select_own, strips):
        if not len(rows := _copies(first, second, band.box)[0]):
            continue
        is_edge = band.is_whole and _lie_on_a_line(first.points.xyz[rows, :2])
        if len(rows) > COPIED_SHARE * _points_in_common_cells(first, second, band.box):
            if not is_edge:
                return MANY_SHARED
            shares = True
        if is_edge and all(first is not strip for strip in strips):
            on_edges.update(rows.tolist())
    if not shares:
        return None
    return SHARED_EDGE.format(text.counted(len(on_edges), "point")) if on_edges else SHARED


def with_one_edge_note(notes: dict[str, list[str]]) -> dict[str, list[str]]:
    """`notes` has the tiles of each note. Those on shared edges differ only in their counts, and become one."""
    pattern = re.escape(SHARED_EDGE).replace(re.escape("{}"), r"([0-9,]+) points?")
    counts = {note: int(found[1].replace(",", "")) for note in notes if (found := re.fullmatch(pattern, note))}
    tiles = [tile for note in counts for tile in notes[note]]
    if len(tiles) < 2:
        return notes
    # Both tiles count a point, unless one of them is context or was kept.
    total = max(*counts.values(), sum(count * len(notes[note]) for note, count in counts.items()) // 2)
    others = {note: names for note, names in notes.items() if note not in counts}
    return others | {SHARED_EDGE.format(f"about {text.counted(total, 'point')}"): tiles}


def _overlaps(
    footprint: Footprint, select_own: SelectOwn, strips: Sequence[Strip]
) -> Iterator[tuple[Strip, Strip, _Band]]:
    """The tile with each strip that overlaps it, and then pairs of strips, each with the band to compare."""
    own_box = hull(np.array(footprint))
    bands = [(strip, band) for strip in strips if (band := _sample_band(strip, own_box)) is not None]
    if bands:
        own = select_own([band.box.tolist() for _, band in bands])
        yield from ((own, strip, band) for strip, band in bands)
    for first, second in _touching_pairs(strips):
        if (band := _sample_band(second, first.box)) is not None:
            yield first, second, band


def _touching_pairs(strips: Sequence[Strip]) -> list[tuple[Strip, Strip]]:
    """A small tile has dozens of strips, and most pairs of them lie far apart."""
    return [(strips[first], strips[second]) for first, second in np.argwhere(np.triu(_meeting(strips), 1))]


def _lie_on_a_line(steps: np.ndarray) -> bool:
    centred = steps - steps.mean(axis=0)
    across = np.linalg.eigh(centred.T @ centred)[1][:, 0]
    return bool(np.abs(centred @ across).max() <= EDGE_STEPS)


def without_copies(footprint: Footprint, select_own: SelectOwn, strips: Sequence[Strip]) -> tuple[list[Strip], bool]:
    """The strips without the points that the tile, or an earlier strip, has. And whether copies differ in ground."""
    own_box = hull(np.array(footprint))
    overlaps = [box.tolist() for strip in strips if (box := _overlap(strip, own_box)) is not None]
    done, ground_differs = [select_own(overlaps)] if overlaps else [], False
    for strip in strips:
        for earlier in done:
            if len(earlier.points) and len(strip.points) and (box := _overlap(strip, earlier.box)) is not None:
                first, second = _copies(earlier, strip, box)
                ground_differs |= bool(((earlier.points.tags[first] ^ strip.points.tags[second]) & GROUND).any())
                rest = np.ones(len(strip.points), bool)
                rest[second] = False
                strip = Strip(strip.frame, strip.points.take(np.flatnonzero(rest)), strip.extremes)
        done.append(strip)
    return done[bool(overlaps) :], ground_differs


def _overlap(strip: Strip, box: np.ndarray) -> np.ndarray | None:
    """With half a step to spare, since a copy may have been rounded to another grid."""
    spare = 0.5 * abs(strip.frame.step[0])
    low, high = np.maximum(strip.box[:2], box[:2]) - spare, np.minimum(strip.box[2:], box[2:]) + spare
    return np.concatenate([low, high]) if (high - low > spare).all() else None


def _rows_in(strip: Strip, box: np.ndarray) -> np.ndarray:
    ((x0, y0, x1, y1),) = widened([box.tolist()], 0, strip.frame).tolist()
    x, y = strip.points.xyz[:, 0], strip.points.xyz[:, 1]
    return np.flatnonzero((x >= x0) & (x <= x1) & (y >= y0) & (y <= y1))


def _sample_band(strip: Strip, box: np.ndarray) -> _Band | None:
    """A box around the strip's points in the overlap or, if they are many, a band across the middle of that."""
    if (overlap := _overlap(strip, box)) is None or not len(rows := _rows_in(strip, overlap)):
        return None
    overlap = Strip.of(strip.frame, Points(strip.points.xyz.take(rows, 0), strip.points.tags[rows])).box
    if len(rows) > SAMPLE_POINTS:
        axis, half = int(np.argmax(overlap[2:] - overlap[:2])), SAMPLE_POINTS / len(rows) / 2
        steps = np.quantile(strip.points.xyz[rows[:: len(rows) // SAMPLE_POINTS], axis], [0.5 - half, 0.5 + half])
        overlap[[axis, 2 + axis]] = np.sort(steps * strip.frame.step[axis] + strip.frame.origin[axis])
    return _Band(overlap, len(rows) <= SAMPLE_POINTS)


def _points_in_common_cells(first: Strip, second: Strip, box: np.ndarray) -> int:
    """Of the strip that has fewer there. A box holds far more than the overlap where edges slant."""
    cells = [_cells(strip, box) for strip in (first, second)]
    return int(min(np.isin(one, other).sum() for one, other in (cells, cells[::-1])))


def _cells(strip: Strip, box: np.ndarray) -> np.ndarray:
    """A number for the square metre that each of its points in the box lies in."""
    xy = strip.points.xyz[_rows_in(strip, box), :2] * strip.frame.step[:2] + strip.frame.origin[:2]
    column, row = np.floor(xy - box[:2]).astype(np.int64).T
    return (column << 32) + row


def _copies(first: Strip, second: Strip, box: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows of each strip that are copies of each other in a box, in pairs."""
    if abs(second.frame.step[0]) > abs(first.frame.step[0]):  # they are compared on the coarser grid
        swapped = _copies(second, first, box)
        return swapped[1], swapped[0]
    rows, other_rows = _rows_in(first, box), _rows_in(second, box)
    found = [(rows[:0], rows[:0])]
    for round_to_first in _roundings(second.frame, first.frame):
        if len(rows) and len(other_rows):
            own, other = _equal_rows(
                Points(first.points.xyz.take(rows, 0), first.points.tags[rows]),
                Points(round_to_first(second.points.xyz.take(other_rows, 0)), second.points.tags[other_rows]),
            )
            found.append((rows[own], other_rows[other]))
            rows, other_rows = np.delete(rows, own), np.delete(other_rows, other)
    return np.concatenate([own for own, _ in found]), np.concatenate([other for _, other in found])


def _roundings(source: Frame, target: Frame) -> Iterator[Callable[[np.ndarray], np.ndarray]]:
    """Ways to bring points to the target's grid. Along an axis where the grids differ, a copy is on either side."""
    if source == target:
        yield lambda xyz: xyz
        return
    factor, shift = source.conversion(target)
    noise = 4 * np.spacing(np.abs([source.origin, target.origin]).max()) / np.abs(target.step)
    sides = [(0,) if is_whole(np.array([factor[a], shift[a]]), noise[a]) else (0, 1) for a in range(3)]

    def rounded(xyz: np.ndarray, far_side: tuple[int, ...]) -> np.ndarray:
        exact = xyz * factor + shift
        nearest = np.rint(exact)
        return (nearest + np.sign(exact - nearest) * far_side if any(far_side) else nearest).astype(np.int64)

    for far_side in product(*sides):
        yield partial(rounded, far_side=far_side)


def _equal_rows(first: Points, second: Points) -> tuple[np.ndarray, np.ndarray]:
    """Pairs the n-th of some equal points on one side with the n-th on the other, ground first."""
    keys, other_keys = _keys(first.xyz, second.xyz)
    order, other_order = (
        np.argsort(2 * own - (side.tags & GROUND)) for own, side in ((keys, first), (other_keys, second))
    )
    keys, other_keys = keys[order], other_keys[other_order]
    rank = np.arange(len(second)) - np.searchsorted(other_keys, other_keys)  # among its equals
    partner = np.searchsorted(keys, other_keys) + rank
    paired = np.flatnonzero((partner < len(keys)) & (keys.take(partner, mode="clip") == other_keys))
    return order[partner[paired]], other_order[paired]


def _keys(first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
    """A number for each point, which is equal only for equal points: its place in their box, or else its rank."""
    axes = [np.concatenate([first[:, axis], second[:, axis]], dtype=np.int64) for axis in range(3)]
    sides = [int(np.ptp(axis)) + 1 for axis in axes]
    if math.prod(sides) < 2**62:
        keys = np.ravel_multi_index([axis - axis.min() for axis in axes], sides)
    else:
        keys = np.unique(np.column_stack(axes), axis=0, return_inverse=True)[1].ravel()
    return np.split(keys, [len(first)])
