"""The step that runs the ground filter and computes the raster features. `compute/rasterize.py` runs it."""

from collections.abc import Sequence

from .features import GROUND_FILTER_FAR, GROUND_FILTER_MIDDLE, GROUND_FILTER_NEAR, Feature, Needs
from .steps import CloudStep
from .tags import ANY_POINT, BLOCK_LOWEST, EXTREME

RASTERS = "rasters"
REVISION = 2
CELL_METRES = 1.0  # a cell has to be whole wherever it is within reach
PATCH_METRES = 1280  # a wider cloud is taken a patch at a time
ROUNDING_METRES = 16  # by which a raster's side may grow, so that its edges are aligned
# The memory of a patch on a GPU, with the ground filter and every feature. NumPy takes 340 a cell and 60 a point.
CELL_BYTES = 150  # for each cell of the raster on which every point matters
FAR_CELL_BYTES = 16  # for each square metre within the farthest reach
POINT_BYTES = 45  # its millimetres, height and labels (18), and a copy if there are strays, or its slots if it is high
TAGGING_BYTES = 40  # for each point, to tag the extremes: nothing, unless the cloud is cut into patches
TAGGING_CELL_BYTES = 16  # the same, for each cell of a patch


def raster_step(features: Sequence[Feature], ground_reach: float | None) -> CloudStep:
    """`ground_reach` is how far around a tile the ground has to be found for later steps, if it has to."""
    pairs = [(feature.near, feature.far) for feature in features]
    if ground_reach is not None:
        pairs.append((ground_reach + GROUND_FILTER_NEAR, ground_reach + GROUND_FILTER_MIDDLE))
    near, middle = (max(reaches) + CELL_METRES for reaches in zip(*pairs, strict=True))
    reaches = {ANY_POINT: near, EXTREME: middle}
    if ground_reach is not None or any(Needs.GROUND_FILTER in feature.needs for feature in features):
        reaches[BLOCK_LOWEST] = middle + GROUND_FILTER_FAR - GROUND_FILTER_MIDDLE
    near_cells, far_cells = (
        int(PATCH_METRES + ROUNDING_METRES + 2 * reach) ** 2 for reach in (near, max(reaches.values()))
    )
    return CloudStep(
        RASTERS,
        REVISION,
        reaches=tuple(reaches.items()),
        columns=tuple(feature.name for feature in features),
        fields=("number_of_returns",) if any(Needs.RETURNS in feature.needs for feature in features) else (),
        point_bytes=POINT_BYTES,
        fixed_bytes=near_cells * CELL_BYTES + far_cells * FAR_CELL_BYTES,
    )
