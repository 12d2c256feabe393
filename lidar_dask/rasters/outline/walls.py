"""Tells buildings, bridges and thickets from terrain, on blocks of 2 m.

Openings of growing radius mark whatever drops suddenly from one to the next, as in the simple morphological
filter (SMRF). Unmarked blocks are surely terrain, but ridges, embankments and the brinks of terraces get marked too.
So each marked block sends eight rays to the sure terrain, and adds up the walls that they go down and up. A roof is
above a wall on nearly every ray. A block that enough rays join to the terrain without one is terrain itself, unless
it has walls on opposite sides, like the deck of a bridge.

Heights are float32 millimetres.
"""

from dataclasses import dataclass

import numpy as np

from ...engines.base import Array
from ..cells import BLOCK
from ..morphology import NOTHING, ZERO, any_around, bends, count_of, erode, opening
from .rays import EIGHT_DIRECTIONS, Rays

RADII = (2, 3, 4, 6, 8, 11, 14, 17)  # of the openings, in blocks. Wider roofs are left to `wide_roofs.py`
DROP, DROP_SLOPE = 300, 0.12  # a drop is sudden above DROP + DROP_SLOPE × radius
DROPS = tuple(round(DROP + DROP_SLOPE * radius * BLOCK) for radius in RADII)
OVERHANG = 3  # blocks by which an opening's centre may lie beyond the data
RAY = 11  # blocks that a ray passes, with its own
JOINED = 500  # a ray joins a block to the terrain if its walls go down by less than this in all
JOINED_SHARE = 0.35  # of the rays that reach terrain. Along a bridge, two of the eight are joined
HILLSIDE = 12_000  # a ray that descends this far between its walls is on terrain, since roofs are not so tall
DECK_HEIGHT, DECK_LINES = 2000, 2  # a deck has walls this high at both ends of this many of the four lines
DECK_BEND, DECK_SMOOTH = 200, 4  # and second differences under this, along this many
DECK_END = 4  # blocks from there within which one line is enough, as beside an abutment


@dataclass(frozen=True)
class Terrain:
    """Rasters of blocks, without what is narrower than three of them."""

    z: Array  # of the blocks that are terrain. NaN elsewhere
    deck: Array  # the z of those with walls on opposite sides. NaN elsewhere
    beneath: Array  # a rough terrain for all blocks: the last opening that each dropped to


def find_terrain(lowest: Array) -> Terrain:
    covered = np.isfinite(erode(lowest, OVERHANG))
    base = np.where(covered, opening(lowest, 1, covered), NOTHING)
    beneath = last = base
    for radius, drop in zip(RADII, DROPS, strict=True):
        opened = opening(lowest, radius, covered)
        beneath = np.where(last - opened > drop, opened, beneath)
        last = opened
    sure = beneath == base
    joined, spans = _joined_and_spans(base, sure)
    is_smooth = count_of([bend < DECK_BEND for bend in bends(lowest)]) >= DECK_SMOOTH
    deck = (spans > 0) & any_around(is_smooth & (spans >= DECK_LINES), DECK_END)
    return Terrain(np.where(sure | joined & ~deck, base, NOTHING), np.where(deck, base, NOTHING), beneath)


def _joined_and_spans(z: Array, sure: Array) -> tuple[Array, Array]:
    """Whether enough of each block's rays reach terrain without going down a wall.

    And along how many lines it has high walls on both sides.
    """
    reached, joined, walled = [], [], []
    for rays in EIGHT_DIRECTIONS:
        here, is_sure = rays.mirrored(z), rays.mirrored(sure)
        down = np.where(is_sure, ZERO, -rays.walls(rays.ahead(here, 1) - here))
        first = rays.start(down, RAY, np.nan), rays.start(is_sure, RAY, False)
        descent, ended = _follow(rays, first, RAY)
        counts = (ended & np.isfinite(descent)) | (here - rays.ahead(here, RAY) - descent > HILLSIDE)
        reached += rays.restored(counts)
        joined += rays.restored(counts & (descent < JOINED))
        walled += rays.restored(descent > DECK_HEIGHT)
    enough = count_of(joined).astype(np.float32) > JOINED_SHARE * count_of(reached).astype(np.float32)
    return enough, count_of([one & opposite for one, opposite in zip(walled[::2], walled[1::2], strict=True)])


def _follow(rays: Rays, first: tuple[Array, Array], length: int) -> tuple[Array, Array]:
    """The descent of each ray's walls until its first sure block, and whether it met one. `first` is for one block."""
    if length == 1:
        return first
    rest = length - 1 if length % 2 else length // 2  # a ray is one block and the rest, or two halves
    tail = _follow(rays, first, rest)
    head = first if length % 2 else tail
    (descent, more), (ended, ends) = (rays.halves(*pair, length - rest) for pair in zip(head, tail, strict=True))
    return np.where(ended, descent, descent + more), ended | ends
