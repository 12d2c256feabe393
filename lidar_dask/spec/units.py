"""Units of length."""

import math

from .grid import Triple

METRES_PER_UNIT = {"m": 1.0, "ft": 0.3048, "us-ft": 1200 / 3937}


def metres_per_unit(units: str) -> Triple:
    """Along each axis, for a value of the option `units`: one name, or the horizontal and the vertical."""
    names = units.split(",")
    return METRES_PER_UNIT[names[0]], METRES_PER_UNIT[names[0]], METRES_PER_UNIT[names[-1]]


def same_unit(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=1e-7)


def exact_unit(metres: float) -> float:
    """WKT rounds the survey foot in many ways."""
    return next((known for known in METRES_PER_UNIT.values() if same_unit(metres, known)), metres)


def unit_name(metres: float) -> str:
    return next((name for name, known in METRES_PER_UNIT.items() if same_unit(metres, known)), f"units of {metres:g} m")


def units_name(across: float, up: float) -> str:
    """As the option `units` spells them."""
    return ",".join(dict.fromkeys([unit_name(across), unit_name(up)]))
