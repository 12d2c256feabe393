"""The one place that decides a tile's frame. docs/coordinates.md gives the rules."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from ...errors import TileError
from ...spec.grid import Triple
from ...spec.units import exact_unit, metres_per_unit, same_unit, unit_name, units_name
from ..header import Header
from .declaration import CURE, DEGREES, GEOCENTRIC, Declaration, read_keys, read_wkt
from .first_rule import uncorrected_units
from .identity import Identity, Relation, vertical_datums_differ
from .scale import MOST_SHEAR, TOLERANCE, Distortion, distortion_at

WKT, GEO_KEYS = ("LASF_Projection", 2112), ("LASF_Projection", 34735)
OPTION, ASSUMED = "option", "assumed"  # sources of the units, beside the two records
METRES: Triple = (1.0, 1.0, 1.0)
EARTH_RADII = 6.34e6, 6.40e6  # metres from the centre, at which a geocentric survey lies

NO_CRS = (
    "No usable CRS, so metres are assumed. Give --units if that is wrong, such as ft, or m,us-ft for heights in feet."
)
REPROJECT = (
    "Reproject it first, for instance with "
    "`pdal translate in.laz out.laz reprojection --filters.reprojection.out_srs=EPSG:<code>`."
)
UNPROJECTED = {
    DEGREES: f"Its coordinates are degrees, in which distances mean nothing. {REPROJECT}",
    GEOCENTRIC: f"Its coordinates are geocentric, in which z is not up. {REPROJECT}",
}


@dataclass(frozen=True)
class Placement:
    """The projection's scale at a tile's position, with any notes or refusal that the position causes."""

    scale: tuple[float, float] = (1.0, 1.0)  # metres on the map for each on the ground, along x and y
    notes: tuple[str, ...] = ()
    refusal: str | None = None

    @property
    def is_scaled(self) -> bool:
        return self.scale != (1, 1)

    def check(self) -> None:
        if self.refusal:
            raise TileError(self.refusal)


@dataclass(frozen=True)
class Crs:
    identity: Identity = Identity()  # noqa: RUF009  (it is frozen)
    unit: Triple = METRES
    source: str = ASSUMED  # of the units
    unprojected: tuple[str, ...] = ()  # what the file claims its coordinates to be, unless --units overrules it
    vertical_datum: str = ""
    wkt: str | None = None
    projection_wkt: str | None = None
    notes: tuple[str, ...] = ()
    units_corrected: bool = False  # see first_rule.py

    def at(self, box: Sequence[float] | None) -> Placement:
        """The placement of a tile that lies mainly in `box`, in map metres. `box` is None for an empty tile."""
        if box is None:
            return Placement()
        if DEGREES in self.unprojected and max(abs(box[0]), abs(box[2])) <= 360 and max(abs(box[1]), abs(box[3])) <= 90:
            return Placement(refusal=UNPROJECTED[DEGREES])
        found, name = Distortion(), self.identity.name
        if self.projection_wkt is not None:
            found = distortion_at(self.projection_wkt, self.identity.code, (box[0] + box[2]) / 2, (box[1] + box[3]) / 2)
        if found.outside:
            note = f"The coordinates lie far outside the area of {name}, so only that CRS's units are used. {CURE}"
            return Placement(notes=(note,))
        if found.shear > MOST_SHEAR:
            return Placement(refusal=f"Its CRS, {name}, distorts angles here, and so every shape. {REPROJECT}")
        notes = []
        if found.scale != (1, 1):
            notes.append(
                f"{name} distorts lengths here by more than {TOLERANCE:.0%}, so features are corrected to metres on "
                "the ground. The report gives each tile's ground_scale."
            )
        if found.shear > TOLERANCE:
            notes.append(
                f"{name} skews right angles here, which is not corrected, so features may be off by a few percent. "
                "For exact ones, reproject the tiles to a national grid or UTM."
            )
        return Placement(found.scale, tuple(notes))

    def check_not_geocentric(self, point: Sequence[float]) -> None:
        """Refuses a geocentric tile. Some only claim to be, so one of its points, in the file's units, decides."""
        if GEOCENTRIC in self.unprojected and EARTH_RADII[0] < math.hypot(*point) * self.unit[0] < EARTH_RADII[1]:
            raise TileError(UNPROJECTED[GEOCENTRIC])

    def relation_to(self, other: "Crs") -> Relation:
        if ASSUMED in (self.source, other.source) and self.unit != other.unit:
            return Relation.OTHER_UNITS
        return self.identity.relation_to(other.identity)

    def has_other_vertical_datum(self, other: "Crs") -> bool:
        return self.vertical_datum != other.vertical_datum and vertical_datums_differ(
            self.vertical_datum, other.vertical_datum
        )

    def summary(self, box: Sequence[float] | None) -> dict[str, Any]:
        """A tile's `frame` in the report."""
        return {
            "crs": self.identity.name or None,
            "epsg": self.identity.code,
            "vertical_datum": self.vertical_datum or None,
            "units": [unit_name(self.unit[0]), unit_name(self.unit[2])],
            "units_from": self.source,
            "ground_scale": list(self.at(box).scale),
        }


def read_crs(header: Header, units: str | None) -> Crs:
    wkt, keys = (next((record.data for record in header.records(key)), b"") for key in (WKT, GEO_KEYS))
    return _decide(wkt.partition(b"\0")[0].decode("utf-8", "replace"), keys, header.wkt_bit, units)


@lru_cache(maxsize=256)
def _decide(wkt: str, keys: bytes, wkt_bit: bool, units: str | None) -> Crs:
    chosen, other = (read_wkt(wkt), read_keys(keys)) if wkt_bit else (read_keys(keys), read_wkt(wkt))
    declared = _combined(chosen, other)
    projection = declared.projection
    crs = Crs(
        identity=Identity() if projection is None else Identity.of(projection),
        vertical_datum=declared.vertical_datum,
        wkt=None if declared.crs is None else declared.crs.to_wkt(),
        projection_wkt=None if projection is None else projection.to_wkt(),
    )
    across, up = _units(declared)
    if units:
        given = metres_per_unit(units)
        differs = declared.horizontal_unit and given != (across, across, up)
        note = f"The file says {unit_name(across)}, with heights in {unit_name(up)}; --units {units} wins."
        return replace(crs, unit=given, source=OPTION, notes=(note,) if differs else ())

    known = declared.is_usable or (across, up) != (1, 1)
    notes = list(declared.notes)
    if chosen.is_usable and other.is_usable and _disagree(chosen, other):
        notes.append(
            f"The {chosen.source} ({_described(chosen)}) and the {other.source} ({_described(other)}) disagree. "
            f"The header chooses the {chosen.source}. {CURE}"
        )
    if claim := " or ".join(declared.unprojected):
        notes.append(f"The CRS says {claim} and the coordinates cannot be, so {unit_name(across)} is assumed. {CURE}")
    elif not known:
        notes.append(NO_CRS)
    return replace(
        crs,
        unit=(across, across, up),
        source=declared.source if known else ASSUMED,
        unprojected=declared.unprojected,
        notes=tuple(notes),
        units_corrected=not all(map(same_unit, (across, up), uncorrected_units(wkt, keys))),
    )


def _combined(chosen: Declaration, other: Declaration) -> Declaration:
    """Prefers the record that the header chooses, and uses the other only for what is absent or unusable."""
    if chosen.projection is not None and chosen.is_usable:
        return chosen
    if chosen.is_usable:  # GeoTIFF keys that give a unit and a custom projection without an EPSG code
        agrees = other.projection is not None and _units(chosen)[0] == _units(other)[0]
        if not agrees:
            return chosen
        first, second = chosen, other
    elif other.is_usable or (chosen.crs is None and not chosen.unprojected):
        first, second = other, chosen
    else:
        first, second = chosen, other
    return replace(
        first,
        crs=first.crs or second.crs,
        unprojected=chosen.unprojected or first.unprojected,
        vertical_unit=chosen.vertical_unit or other.vertical_unit,
        vertical_datum=chosen.vertical_datum or other.vertical_datum,
    )


def _units(declared: Declaration) -> tuple[float, float]:
    """Heights have the horizontal unit unless one is given for them."""
    across = declared.horizontal_unit or 1.0
    return exact_unit(across), exact_unit(declared.vertical_unit or across)


def _disagree(chosen: Declaration, other: Declaration) -> bool:
    """Whether the two records contradict each other. It is no contradiction if the ignored one just says less."""
    if chosen.projection is not None and other.projection is not None:
        if Identity.of(chosen.projection).relation_to(Identity.of(other.projection)) == Relation.OTHER_CRS:
            return True
    elif _units(chosen)[0] == _units(other)[0] and chosen.vertical_unit is None:
        return False
    return _units(chosen)[0] != _units(other)[0] or (
        other.vertical_unit is not None and _units(chosen) != _units(other)
    )


def _described(declared: Declaration) -> str:
    name = "" if declared.projection is None else f"{declared.projection.name}, "
    return f"{name}in {units_name(*_units(declared))}"
