"""The ground filter's view from afar. Each function gives what the one of its name in NumPy does."""

import numpy as np

from ...engines.base import Array
from .. import rock
from ..cells import BLOCK, CELL, Extent
from ..outline import walls, wide_roofs
from ..outline.blocks import Outline
from ..outline.rays import EIGHT_DIRECTIONS
from .launching import COUNTS, FLOATS, MARKS, FusedCloud, Kernels, New

RAYS = New(np.float32, sum(len(rays.mirrors) for rays in EIGHT_DIRECTIONS))


def find_outline(cloud: FusedCloud) -> tuple[Outline, bool]:
    """Also says whether any cell may be rock."""
    kernels, (near, middle, far) = cloud.kernels, cloud.extents
    blocks, lowest = middle.shape(BLOCK), kernels.array(middle.shape(CELL), FLOATS)
    extremes = cloud.lowest, cloud.highest, cloud.middle_lowest, cloud.middle_highest
    high = kernels.over(blocks, "join_near_and_middle", *_seen_from(middle, near, BLOCK), *extremes, lowest, FLOATS)
    joining = *_seen_from(far, middle, BLOCK), lowest, cloud.far_lowest
    roofs = find_wide_roofs(kernels, kernels.over(far.shape(BLOCK), "join_middle_and_far", *joining, FLOATS))

    low, bottom = without_outliers(kernels, lowest, high)
    with_roofs = *_seen_from(middle, far, BLOCK), roofs.is_roof, roofs.beneath, low
    terrain = find_terrain(kernels, kernels.over(blocks, "lower_wide_roofs", *with_roofs, FLOATS))
    kernels.over(blocks, "add_wide_roofs", *with_roofs, terrain.z, terrain.deck, terrain.beneath)
    crags = near_crags(kernels, low, high)
    rasters = *_seen_from(near, middle, CELL), bottom, terrain.z, terrain.deck, terrain.beneath, crags
    return Outline(*cloud.over_cells("outline_cells", *rasters, *[FLOATS] * 4, MARKS)), crags is not None


def _seen_from(extent: Extent, other: Extent, side: int) -> tuple[int, ...]:
    """The other raster's shape, and the row and column in it of this one's corner."""
    return *other.shape(side), *(part.start for part in extent.within(other, side))


def find_wide_roofs(kernels: Kernels, lowest: Array) -> wide_roofs.WideRoofs:
    blocks, over = lowest.shape, kernels.over
    known, top = over(blocks, "drop_stray_blocks", lowest, MARKS, FLOATS)
    for name, radius in (("erode_raster", 1), ("erode_raster", 2), ("dilate_raster", 2)):
        top = over(blocks, name, top, radius, known, FLOATS)
    squares = blocks[0] // 4, blocks[1] // 4
    opened, covered = over(squares, "lowest_of_squares", top, FLOATS, MARKS)
    for name, allowed in (("erode_raster", covered), ("dilate_raster", None)):
        opened = over(squares, name, opened, wide_roofs.OPENING, allowed, FLOATS)
    share, height = over(blocks, "follow_gains", top, opened, over(blocks, "measure_gains", top, RAYS), FLOATS, FLOATS)
    cores = over(blocks, "find_roof_cores", top, share, kernels.mean_around(share, wide_roofs.WINDOW), height, FLOATS)
    rasters = lowest, top, opened, share, height, cores
    return wide_roofs.WideRoofs(*over(blocks, "spread_roof_cores", *rasters, MARKS, FLOATS))


def without_outliers(kernels: Kernels, lowest: Array, high: Array) -> tuple[Array, Array]:
    cells, blocks, over = lowest.shape, high.shape, kernels.over
    is_lone, surface = over(cells, "find_lone_cells", lowest, MARKS), kernels.array(cells, FLOATS)
    low, underside = over(blocks, "find_undersides", lowest, high, FLOATS, FLOATS)
    lid, level, is_floor = over(blocks, "find_lids", lowest, is_lone, low, underside, FLOATS, FLOATS, MARKS)
    is_small, firm = over(blocks, "find_firm_blocks", level, MARKS, FLOATS)
    rasters = lowest, high, is_lone, lid, level, is_floor, is_small, firm
    low = over(blocks, "drop_below_surfaces", *rasters, surface, FLOATS)
    is_stray, low = over(blocks, "drop_strays", low, high, MARKS, FLOATS)
    return low, over(cells, "find_bottoms", surface, is_stray, low, FLOATS)


def find_terrain(kernels: Kernels, lowest: Array) -> walls.Terrain:
    blocks, over = lowest.shape, kernels.over
    eroded = over(blocks, "erode_blocks", lowest, New(np.float32, len(walls.RADII) + 1))
    base, beneath, sure = over(blocks, "open_blocks", lowest, eroded, FLOATS, FLOATS, MARKS)
    descents = over(blocks, "measure_descents", base, sure, RAYS)
    found = over(blocks, "follow_descents", lowest, base, sure, descents, MARKS, MARKS, MARKS)
    z, deck = over(blocks, "split_terrain", base, sure, *found, FLOATS, FLOATS)
    return walls.Terrain(z, deck, beneath)


def near_crags(kernels: Kernels, low: Array, high: Array) -> Array | None:
    """None if no face is high enough, as in most tiles."""
    blocks, over, count = low.shape, kernels.over, kernels.array((1,), COUNTS)
    foot, is_high = over(blocks, "find_high_faces", low, count, FLOATS, MARKS)
    if not kernels.read_count(count):
        return None
    rocky, *terms = over(blocks, "describe_faces", low, high, foot, MARKS, *[FLOATS] * 4)
    means = (kernels.mean_around(term, rock.FACE_WINDOW) for term in terms)
    crags = over(blocks, "find_crags", is_high, rocky, *means, MARKS)
    return over(blocks, "spread_marks", crags, rock.AROUND_CRAG, None, MARKS)
