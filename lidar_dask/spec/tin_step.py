"""The steps that need the ground's TIN: one gives height_above_tin, and one makes a job's rasters."""

from .maps import MAX_GAP, NARROW_VOID, MapRequest
from .steps import CloudStep
from .tags import ANY_POINT, EXTREME, GROUND

TIN, MAPS = "tin", "maps"
TIN_REVISION = MAPS_REVISION = 1
SHORE = GROUND | EXTREME  # as tag bits: ground that may border a wide void. `maps/shores.py` says why only that matters
SHORE_BYTES = 50  # for each point, while shores are found
TIN_BYTES = 100  # for each point, if all are ground: its steps, its key with the sort's copies, and the tree
STATISTICS_BYTES = 120  # for each point, with the TIN held and the heights being sorted
CELL_BYTES, PRODUCT_BYTES = 90, 8  # for each cell, and for each product of it
USUAL_SIDE = 1300.0  # metres: a tile and its rim. The memory for that many cells is asked for
MOST_BLOCK_CELLS = 1 << 24


def _ground_reaches(around: float, max_gap: float, is_found: bool) -> tuple[tuple[int, float], ...]:
    """For a TIN up to `around` metres beyond a tile. Ground that has yet to be found shows no shores."""
    if is_found or max_gap <= NARROW_VOID:
        return ((GROUND, around + max_gap),)
    return (GROUND, around + NARROW_VOID), (SHORE, around + max_gap)


def tin_step(column: str, ground_is_found: bool) -> CloudStep:
    return CloudStep(TIN, TIN_REVISION, _ground_reaches(0, MAX_GAP, ground_is_found), (column,), point_bytes=TIN_BYTES)


def maps_step(request: MapRequest, ground_is_found: bool) -> CloudStep:
    reach = request.reach
    ground = _ground_reaches(reach, request.max_gap * request.uses_tin, ground_is_found) if request.uses_ground else ()
    cells = min(int(USUAL_SIDE / request.grid((1, 1, 1)).cell_metres) ** 2, MOST_BLOCK_CELLS)
    return CloudStep(
        MAPS,
        MAPS_REVISION,
        ((ANY_POINT, reach), *ground),
        fields=request.fields,
        point_bytes=STATISTICS_BYTES,
        fixed_bytes=block_bytes(request, 0, cells),
    )


def block_bytes(request: MapRequest, points: int, cells: int) -> int:
    return points * STATISTICS_BYTES + cells * (CELL_BYTES + PRODUCT_BYTES * len(request.products))
