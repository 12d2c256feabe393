"""Changes a patch's labels where its heights above the ground filter's surface say more than they do."""

from torch import Tensor

from lidar_dask.learning.network.patches import Patch
from lidar_dask.models.network_inputs import COLUMNS, ZERO
from training.towns.labels import GROUND, NOT_GROUND, OTHER, OTHER_OR_PLANT, PLANT_OR_BUILDING, UNKNOWN, VEGETATION

NAMES = [name for name, _ in COLUMNS]
COARSE_HEIGHT, FINE_HEIGHT = (at for at, name in enumerate(NAMES) if name == "height_above_surface")
VERTICALITY = NAMES.index("verticality_k30")
# As those inputs code them.
NEAR_SURFACE = 47  # 12 cm, finely
RAISED, TALL = 25, 40  # 2 m and 4.5 m, coarsely
LEVEL = 25  # 15 degrees


def _input(patch: Patch, column: int) -> Tensor:
    return patch.inputs[:, column].short() - ZERO


def refine_real(patch: Patch) -> Patch:
    """Some surveys leave part of the ground unclassified. And few tall things are neither plants nor buildings."""
    is_near, is_tall = _input(patch, FINE_HEIGHT).abs() < NEAR_SURFACE, _input(patch, COARSE_HEIGHT) > TALL
    for label in (OTHER, OTHER_OR_PLANT, NOT_GROUND):
        patch.labels.masked_fill_(is_near & (patch.labels == label), UNKNOWN)
    for label, narrower in ((OTHER_OR_PLANT, VEGETATION), (NOT_GROUND, PLANT_OR_BUILDING)):
        patch.labels.masked_fill_(is_tall & (patch.labels == label), narrower)
    return patch


def refine_made_up(patch: Patch) -> Patch:
    """A level top of a cliff that the filter has missed looks like the middle of a wide roof, which is commoner."""
    is_like_roof = (_input(patch, COARSE_HEIGHT) > RAISED) & (_input(patch, VERTICALITY) < LEVEL)
    patch.labels.masked_fill_(is_like_roof & (patch.labels == GROUND), UNKNOWN)
    return patch
