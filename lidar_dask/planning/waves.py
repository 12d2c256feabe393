"""The order in which a remote survey is done, so that few tiles are held at a time and few are downloaded twice.

The survey is cut into bands, and each band is crossed a few rows at a time. Such a wave reads its own tiles and those
around them. A band is as wide as the scratch limit allows, and only the tiles along its sides are downloaded again.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..tiles.footprints import Footprint, main_box
from ..tiles.location import Location
from ..tiles.task import TileTask
from .adjacency import find_adjacency
from .area import Found
from .layout import Layout, lay_out
from .plan import Plan
from .survey import Survey

ROWS_HELD = 3.3  # a wave's row, those before and after it, and some of the next
WAVE_TILES = 16  # each wave cuts strips from the rows around it, so very small ones waste work
LARGEST_WAVE = 256


@dataclass(frozen=True)
class Wave:
    tiles: list[int]  # to enrich
    reads: list[int]  # those, and the readable tiles beside them


def waves_of(plan: Plan, near: Mapping[int, Iterable[int]], footprints: Mapping[int, Footprint]) -> list[Wave]:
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


def waves_for(plan: Plan, layout: Layout, numbers: Sequence[int]) -> list[Wave]:
    """For some of the tasks in a layout."""
    footprints = {n: layout.locations[n].footprint if n in layout.locations else [] for n in numbers}
    return waves_of(plan, {number: layout.neighbours[number] for number in numbers}, footprints)


def part_of(layout: Layout, numbers: Sequence[int]) -> Layout:
    return Layout(layout.locations, {n: layout.tasks[n] for n in numbers}, {n: layout.neighbours[n] for n in numbers})


class Guess:
    """A job's layout from what the headers claim. It says which tiles to locate before a wave can be laid out.

    What a wave makes is provisional: a tile that is located later may have points where its header claims none.
    """

    def __init__(self, plan: Plan, guessed: Found, found: Found, cached_digests: Mapping[str, str]) -> None:
        """`found` grows as tiles are located. `guessed` also has the others, where they are presumed to be."""
        self._plan, self._found, self._cached_digests = plan, found, cached_digests
        survey, layout = Survey(plan, guessed, cached_digests), lay_out(plan, guessed, cached_digests)
        self._near = find_adjacency(survey, plan.settings.join_datums).near if plan.settings.halo else {}
        self._placeless = survey.placeless
        near = {number: [other for other in self._near.get(number, ()) if other in guessed] for number in layout.tasks}
        self.waves = waves_of(plan, near, {number: survey.footprints[number] for number in near})
        self.kept = [  # on more than a guess
            number
            for number, marks in layout.kept.items()
            if not marks and all(other in found for other in (number, *self._near.get(number, ())))
        ]

    def lay_out(self, wave: Wave) -> Layout:
        """As a job of the wave's tiles alone would, with those around them as context."""
        tiles, own = self._plan.tiles, set(wave.tiles)
        numbers = sorted(own.union(self._placeless, *(self._near.get(number, ()) for number in own)))
        part = replace(self._plan, tiles=[tiles[n] if n in own else replace(tiles[n], output=None) for n in numbers])
        found = {place: self._found[number] for place, number in enumerate(numbers) if number in self._found}
        layout = lay_out(part, found, self._cached_digests)
        return Layout(
            {numbers[place]: location for place, location in layout.locations.items()},
            {numbers[place]: task for place, task in layout.tasks.items()},
            {numbers[place]: [numbers[other] for other in others] for place, others in layout.neighbours.items()},
        )


def presumed(plan: Plan, number: int, known: Location | None) -> Location:
    """A tile is taken to be as it was, unless its stamp has changed. Its path stands for an unknown digest."""
    tile = plan.tiles[number]
    if known and not (known.stamp and tile.stamp and known.stamp != tile.stamp):
        return known
    return Location(tile.path, [tile.claimed_box] if tile.claimed_box and tile.points else [])


def makes_the_same(done: TileTask, task: TileTask) -> bool:
    """Whether a provisional task has made the output that the final one would."""
    return (
        (done.neighbours, done.missing) == (task.neighbours, task.missing)
        and (done.corrections, done.overlaps) == (task.corrections, task.overlaps)
        and all(box in done.halo_footprint for box in task.halo_footprint)
    )
