"""What a network's step declares: its margin, its fields and its memory."""

from ...engines.network import CODE_BYTES
from ...models.network import COARSEST_CELL, REACH
from ...models.network_inputs import FIELDS, WIDTH
from ...spec.raster_step import CELL_METRES, PATCH_METRES
from ...spec.steps import NETWORK, NetworkStep

REVISION = 1
MARGIN = (REACH + 1) * CELL_METRES  # from a point at one edge of its cell to the far edge of the last cell in reach
# For each point: its code, its cell and its link, and its result twice. A patch's copy of its points takes the place
# of the raster features, which are gone by then.
POINT_BYTES = CODE_BYTES + 8 + 2 * 8
ROW_BYTES = WIDTH + CODE_BYTES + 26  # for each row of a batch: its inputs, its code, and its point if that is uploaded
CELL_BYTES = 130  # the pooled codes and the first layer's outputs, or the last layer's inputs and outputs


def network_step(model: str, digest: str) -> NetworkStep:
    cells = int(PATCH_METRES + 2 * (REACH + COARSEST_CELL)) ** 2
    return NetworkStep(
        NETWORK,
        REVISION,
        reaches=(),
        fields=FIELDS,
        point_bytes=POINT_BYTES,
        fixed_bytes=cells * CELL_BYTES,
        margin=MARGIN,
        model=model,
        digest=digest,
        code_bytes=CODE_BYTES,
    )
