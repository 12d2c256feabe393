"""Hands the constants of the NumPy code to the kernels. They are the same for every job, so there is one binary."""

from enum import IntEnum
from types import ModuleType

import numpy as np

from ...spec import tags
from .. import cells, choice, features, ground, layers, noise, placing, planes, rock, roofs
from ..morphology import DIRECTIONS, octagon_diagonal
from ..outline import blocks, outliers, rays, walls, wide_roofs

_WIDEST_OCTAGON = 64  # far more than any radius in use, since a kernel reads every cell of one
_MODULES = (
    *(cells, choice, features, ground, layers, noise, placing, planes, rock, roofs, tags),
    *(blocks, outliers, rays, walls, wide_roofs),
)
_RAYS = [
    (group.row * rows, group.column * columns, group.least_wall)
    for group in rays.EIGHT_DIRECTIONS
    for rows, columns in group.mirrors
]


class Window(IntEnum):
    """How the cells of a window are combined."""

    MINIMUM = 0
    MAXIMUM = 1
    SUM = 2


def _literal(value: object) -> str | None:
    """In C, if it is a number or a tuple of integers. A float is rounded as NumPy does beside an array of float32."""
    if isinstance(value, tuple) and all(isinstance(item, int) for item in value):
        return ", ".join(map(str, value))
    if isinstance(value, float):
        return f"({float(np.float32(value))!r}f)"
    return f"({int(value)})" if isinstance(value, int) else None


def _constants_of(module: ModuleType) -> dict[str, object]:
    prefix = "" if module is cells else module.__name__.rpartition(".")[2].upper() + "_"
    return {prefix + name: value for name, value in vars(module).items() if name.isupper()}


_VALUES = {
    **{name: value for module in _MODULES for name, value in _constants_of(module).items()},
    **{f"WINDOW_{how.name}": how.value for how in Window},
    **dict(zip(("RAYS_ROWS", "RAYS_COLUMNS", "RAYS_LEAST_WALLS"), zip(*_RAYS, strict=True), strict=True)),
    "MORPHOLOGY_DIRECTION_ROWS": tuple(row for row, _ in DIRECTIONS),
    "MORPHOLOGY_DIRECTION_COLUMNS": tuple(column for _, column in DIRECTIONS),
    "MORPHOLOGY_DIAGONALS": (0, *map(octagon_diagonal, range(1, _WIDEST_OCTAGON + 1))),
}
FILE = "rasters"
CONSTANTS: dict[str, int | float | str] = {name: text for name, value in _VALUES.items() if (text := _literal(value))}
