"""The order in which a remote survey is done, so that few tiles are held at a time and few are downloaded twice.

The survey is cut into bands, and each band is crossed a few rows at a time. Such a wave reads its own tiles and those
around them. A band is as wide as the scratch limit allows, and only the tiles along its sides are downloaded again.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..tiles.footprints import Footprint, main_box
from .layout import Layout
from .plan import Plan

ROWS_HELD = 3.3  # a wave's row, those before and after it, and some of the next
WAVE_TILES = 16  # each wave cuts strips from the rows around it, so very small ones waste work
LARGEST_WAVE = 256


@dataclass(frozen=True)
class Wave:
    tiles: list[int]  # to enrich
    reads: list[int]  # those, and the readable tiles beside them


def waves_of(
    plan: Plan, near: Mapping[int, Iterable[int]], footprints: Mapping[int, Footprint] | Sequence[Footprint]
) -> list[Wave]:
    """`near` has the tiles to enrich, each with the others that it needs."""
    if not near:
        return []
    numbers = np.array(list(near))
    sizes = [plan.tiles[number].size for number in set(near).union(*near.values()) if plan.tiles[number].is_remote]
    room = plan.settings.scratch_limit / max(float(np.mean(sizes or [0])), 1)  # in tiles
    if not any(near.values()):
        return [Wave([number], [number]) for number in near]
    waves = []
    for places in _runs_of_rows(np.array([main_box(footprints[number]) for number in near]), room):
        for start in range(0, len(places), LARGEST_WAVE):
            tiles = numbers[places[start : start + LARGEST_WAVE]].tolist()
            waves.append(Wave(tiles, list(dict.fromkeys(other for own in tiles for other in (own, *near[own])))))
    return waves


def _runs_of_rows(boxes: np.ndarray, room: float) -> list[np.ndarray]:
    """For each wave, the positions of its boxes."""
    centres, size = (boxes[:, :2] + boxes[:, 2:]) / 2, np.maximum(np.median(boxes[:, 2:] - boxes[:, :2], axis=0), 1)
    steps = np.rint((centres - np.sort(centres, axis=0)[len(centres) // 2]) / size)
    ranks = [np.unique(steps[:, axis], return_inverse=True)[1] for axis in (0, 1)]
    column, row = sorted(ranks, key=np.max)
    across = int(column.max()) + 1
    bands = 1 if across * ROWS_HELD <= room else math.ceil(across / max(int(room / ROWS_HELD) - 2, 1))
    width = math.ceil(across / bands)
    rows = max(1, min(math.ceil(WAVE_TILES / width), int(room / (width + 2) - 2) // 2))
    band = column // width
    run = np.where(band % 2, -1, 1) * (row // rows)  # every other band goes back, and begins among tiles that are held
    order = np.lexsort([column, row, run, band])
    return np.split(order, np.flatnonzero(np.diff(run[order]) | np.diff(band[order])) + 1)


def part_of(layout: Layout, numbers: Sequence[int]) -> Layout:
    return Layout(layout.locations, {n: layout.tasks[n] for n in numbers}, {n: layout.neighbours[n] for n in numbers})
