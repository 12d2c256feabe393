"""What a network reads of each point, as 32 bytes. The table is fixed by the model file's version.

A feature v becomes `ZERO ± min(127, (bits(|v| * scale + 1) - bits(1)) * steps >> 23)`, where `bits` reads a float32 as
an integer, and NaN becomes 0. That is linear up to 1 / scale and close to a logarithm beyond, with `steps` for each
doubling, and it rounds alike on every engine.
"""

from typing import NamedTuple

ZERO = 128
KS = (10, 30)


class Coding(NamedTuple):
    scale: float
    steps: int


_UP_TO_ONE = Coding(1, 127)
_NEIGHBOURHOOD = {
    "normal_x": _UP_TO_ONE,
    "normal_y": _UP_TO_ONE,
    "verticality": Coding(31, 25),
    "curvature": Coding(1000, 15),
    "linearity": _UP_TO_ONE,
    "eigenvalue_3": Coding(20_000, 8),
    "surface_roughness": Coding(100, 16),
    "neighborhood_extent": Coding(10, 19),
}
_RASTERS = (
    ("height_above_surface", Coding(0.5, 25)),
    ("height_above_surface", Coding(20, 28)),
    ("height_in_tolerances", Coding(1, 40)),
    ("is_ground", _UP_TO_ONE),
    ("noise_side", _UP_TO_ONE),
    ("ground_share_1m", _UP_TO_ONE),
    *((f"above_lowest_{side}m", Coding(10, 15)) for side in (1, 3, 9)),
    *((f"below_highest_{side}m", Coding(10, 15)) for side in (1, 3)),
    ("height_above_roof", Coding(20, 14)),
)
FEATURES = (*_NEIGHBOURHOOD, *dict.fromkeys(name for name, _ in _RASTERS))
# The first 28 bytes: a column of the recipe that FEATURES and KS make, and its coding.
COLUMNS = (*((f"{name}_k{k}", coding) for k in KS for name, coding in _NEIGHBOURHOOD.items()), *_RASTERS)
# The other four are these. Without return numbers, every point is an only return.
LATER_RETURN = 28  # 255 if its return number is above 1, else ZERO
NOT_LAST_RETURN = 29  # 255 if its return number is from 1 to one below its number of returns, else ZERO
EAST, NORTH = 30, 31  # its millimetres from the west and the south edge of its cell, * 256 // 1000
WIDTH = 32
FIELDS = ("return_number", "number_of_returns")
