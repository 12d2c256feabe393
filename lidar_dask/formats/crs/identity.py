"""Recognises one CRS under its many codes and spellings."""

import re
import warnings
from dataclasses import dataclass
from enum import Enum, auto

import pyproj
from pyproj.exceptions import CRSError

NOT_PLACEMENT = ("units", "to_meter", "vunits", "towgs84", "datum", "ellps", "no_defs", "type", "a", "b", "rf")
UNNAMED = re.compile(r"unknown|unnamed|unspecified", re.IGNORECASE)


class Relation(Enum):
    """How the CRSs of two tiles relate, when their coordinates in metres place them side by side."""

    SAME = auto()
    OTHER_DATUM = auto()  # one projection on two realisations of a datum, up to a metre or two apart
    OTHER_CRS = auto()  # different projections, so the coordinates are close only by chance
    OTHER_UNITS = auto()  # one has no CRS, and the metres assumed for it are not the other's units


@dataclass(frozen=True)
class Identity:
    """What identifies a projected CRS. The fields are empty if the tile has none."""

    name: str = ""
    code: int | None = None
    projection: str = ""  # its parameters in metres, and the ellipsoid's size
    datum: str = ""  # known only with a code, since WKT spells datums freely

    @classmethod
    def of(cls, crs: pyproj.CRS) -> "Identity":
        code = crs.to_epsg()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "You will likely lose important projection information")
            try:
                terms = crs.to_dict()
            except CRSError:
                terms = {}
        if "lat_1" in terms and "lat_2" in terms:  # a cone's two parallels come in either order
            terms["lat_1"], terms["lat_2"] = sorted([terms["lat_1"], terms["lat_2"]])
        terms |= {key: round(terms[key], 1) for key in ("x_0", "y_0") if key in terms}  # feet round differently
        placement = {
            key: round(float(value), 3) if isinstance(value, int | float) else value for key, value in terms.items()
        }
        projection = " ".join(f"{key}={placement[key]}" for key in sorted(placement) if key not in NOT_PLACEMENT)
        radius = round(crs.ellipsoid.semi_major_metre) if crs.ellipsoid else 0
        # The datum's name is unreliable: whether PROJ adds "ensemble" to it depends on its earlier look-ups.
        datum = pyproj.CRS.from_epsg(code).geodetic_crs if code else None
        return cls(crs.name, code, f"{projection or crs.name} a={radius}", datum.name if datum else "")

    def relation_to(self, other: "Identity") -> Relation:
        if not self.projection or not other.projection or (self.code and self.code == other.code):
            return Relation.SAME
        if self.projection != other.projection:
            return Relation.OTHER_CRS
        return Relation.OTHER_DATUM if self.datum and other.datum and self.datum != other.datum else Relation.SAME


def vertical_datums_differ(one: str, other: str) -> bool:
    """False if either is unknown. Two names mean one datum if their years match and one abbreviates the other."""
    if not (one and other) or UNNAMED.search(one + other):
        return False
    (short, year), (long, other_year) = sorted(map(_letters_and_year, (one, other)), key=lambda name: len(name[0]))
    rest = iter(long)
    return year != other_year or short[:1] != long[:1] or not all(letter in rest for letter in short)


def _letters_and_year(name: str) -> tuple[str, str]:
    """Reduces a datum's name to its letters and year. What follows the year, such as a geoid model, is ignored."""
    words, year, *_ = [*re.split("([0-9]+)", name.lower(), maxsplit=1), ""]
    return re.sub("height|ensemble|[^a-z]", "", words), year[-2:]
