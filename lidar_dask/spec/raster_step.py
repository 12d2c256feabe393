"""The step that runs the ground filter and computes the raster features. `compute/rasterize.py` runs it."""

from collections.abc import Sequence

from .features import GROUND_FILTER_FAR, GROUND_FILTER_NEAR, Feature, Needs
from .steps import CloudStep
from .tags import ANY_POINT, EXTREME

RASTERS = "rasters"
REVISION = 1
CELL_METRES = 1.0  # a cell has to be whole wherever it is within reach
BLOCK_METRES = 1280  # a wider cloud is taken a block at a time
CELL_BYTES = 270  # 245 with the ground filter and every feature, and a tenth for rounding the raster's sides up
POINT_BYTES = 90  # its coordinates in millimetres, its cell and key, and what is being computed from them


def raster_step(features: Sequence[Feature], ground_reach: float | None) -> CloudStep:
    """`ground_reach` is how far around a tile the ground has to be found for later steps, if it has to."""
    near, far = [feature.near for feature in features], [feature.far for feature in features]
    if ground_reach is not None:
        near.append(ground_reach + GROUND_FILTER_NEAR)
        far.append(ground_reach + GROUND_FILTER_FAR)
    reach, far_reach = max(near) + CELL_METRES, max(far) + CELL_METRES
    cells = int(BLOCK_METRES + 4 * far_reach) ** 2  # a block, its halo, and a margin around that
    return CloudStep(
        RASTERS,
        REVISION,
        reaches=((ANY_POINT, reach), (EXTREME, far_reach)),
        columns=tuple(feature.name for feature in features),
        fields=("number_of_returns",) if any(Needs.RETURNS in feature.needs for feature in features) else (),
        point_bytes=POINT_BYTES,
        fixed_bytes=cells * CELL_BYTES,
    )
