"""What each of a file's two CRS records declares: its WKT, and its GeoTIFF keys."""

import re
import struct
from dataclasses import dataclass
from functools import cache

import pyproj
from pyproj.database import get_units_map
from pyproj.exceptions import CRSError

from ...spec.units import METRES_PER_UNIT, same_unit, unit_name

MODEL_KEY, GEOGRAPHIC_KEY, PROJECTED_KEY, UNITS_KEY = 1024, 2048, 3072, 3076
VERTICAL_KEY, VERTICAL_DATUM_KEY, VERTICAL_UNITS_KEY = 4096, 4098, 4099
METHOD_KEY, MERCATOR = 3075, 7
PROJECTED_MODEL, GEOGRAPHIC_MODEL, GEOCENTRIC_MODEL = 1, 2, 3
GEOTIFF_DATUMS = range(5100, 5200)  # GeoTIFF 1.0 put these datum codes in the key of the vertical CRS
GEOTIFF_ELLIPSOIDS = (*range(5001, 5034), 4979)  # and these for heights above an ellipsoid, the last in version 1.1
PLAUSIBLE_UNITS = 1e-6, 1e6  # metres
DEGREES, GEOCENTRIC = "degrees", "geocentric"
CURE = "Give --units if that is wrong."
ELLIPSOID = "the ellipsoid"

VERTICAL_PART = re.compile(r",?\s*\b(?:VERT_CS|VERTCS)\s*\[", re.IGNORECASE)
UNIT_NODE = re.compile(r'\bUNIT\s*\[\s*"([^"]*)"\s*,\s*([0-9]*\.?[0-9]+(?:e[-+]?[0-9]+)?)', re.IGNORECASE)
DATUM_NODE = re.compile(r'\b(?:VERT_DATUM|VDATUM)\s*\[\s*"([^"]*)"', re.IGNORECASE)
FEET, SURVEY_FEET = re.compile(r"f(oo|ee)?t", re.IGNORECASE), re.compile(r"us|u\.s|survey", re.IGNORECASE)


@dataclass(frozen=True)
class Declaration:
    """What one CRS record declares. A field is None or empty if the record does not give it."""

    source: str
    crs: pyproj.CRS | None = None  # including any vertical part
    unprojected: tuple[str, ...] = ()  # DEGREES or GEOCENTRIC, which we cannot use; GeoTIFF keys may claim both
    horizontal_unit: float | None = None  # metres
    vertical_unit: float | None = None
    vertical_datum: str = ""
    notes: tuple[str, ...] = ()

    @property
    def projection(self) -> pyproj.CRS | None:
        flat = None if self.crs is None else horizontal(self.crs)
        return flat if flat is not None and flat.is_projected else None

    @property
    def is_usable(self) -> bool:
        """Whether its units can be trusted. A local CRS cannot: writers use one in metres when the CRS is unknown."""
        return self.horizontal_unit is not None and (self.crs is None or self.projection is not None)


def read_wkt(wkt: str) -> Declaration:
    wkt, mislabelled = _with_true_feet(wkt)
    rest, vertical_part = _split_vertical(wkt)
    whole = parse(wkt)
    crs = whole if whole is not None and (whole.is_compound or not vertical_part) else parse(rest)
    flat = None if crs is None else horizontal(crs)
    unprojected = () if flat is None else (DEGREES,) * flat.is_geographic + (GEOCENTRIC,) * flat.is_geocentric
    axes = [] if crs is None or unprojected else [axis.unit_conversion_factor for axis in crs.axis_info]
    across, up = axes[:1] if len(axes) > 1 else [], axes[2:]
    if vertical_part:
        up = [float(size) for _, size in UNIT_NODE.findall(vertical_part)[:1]]
    units = [
        next((size for size in sizes if PLAUSIBLE_UNITS[0] < size < PLAUSIBLE_UNITS[1]), None) for sizes in (across, up)
    ]
    datum = _vertical_datum(parse(vertical_part) or crs) or "".join(DATUM_NODE.findall(vertical_part)[:1])
    notes = tuple(
        f"The CRS names the unit {name} and gives it the length 1 m; the name wins. {CURE}" for name in mislabelled
    )
    return Declaration("WKT", crs, unprojected, units[0], units[1], datum, notes)


def read_keys(directory: bytes) -> Declaration:
    """A units key wins over the unit that a CRS's code implies: that is how GeoTIFF says that a CRS is in feet."""
    keys = key_values(directory)
    model = keys.get(MODEL_KEY)
    projected = model != GEOCENTRIC_MODEL and (PROJECTED_KEY in keys or model == PROJECTED_MODEL)
    crs = parse(f"EPSG:{keys.get(PROJECTED_KEY if projected else GEOGRAPHIC_KEY)}")
    degrees = crs.is_geographic if crs is not None else model == GEOGRAPHIC_MODEL
    geocentric = model == GEOCENTRIC_MODEL or (crs is not None and crs.is_geocentric)
    unprojected = (DEGREES,) * degrees + (GEOCENTRIC,) * geocentric
    vertical = parse(f"EPSG:{keys.get(VERTICAL_KEY)}")
    vertical = vertical if vertical is not None and vertical.is_vertical else None
    axes = [] if crs is None or unprojected else [axis.unit_conversion_factor for axis in crs.axis_info]
    heights = axes[2:] or ([vertical.axis_info[0].unit_conversion_factor] if vertical else [])
    keyed, keyed_height = (linear_units().get(keys.get(key, 0)) for key in (UNITS_KEY, VERTICAL_UNITS_KEY))
    notes = []
    if crs is None and keys.get(METHOD_KEY) == MERCATOR:
        notes.append(
            "The keys define a Mercator projection of their own, whose scale is not corrected for. "
            "Give the file its CRS as an EPSG code or as WKT, or reproject it."
        )
    if keyed and axes and not same_unit(keyed, axes[0]):
        notes.append(
            f"The CRS says {unit_name(axes[0])} and the units key says {unit_name(keyed)}; the key wins. {CURE}"
        )
    if keyed_height and heights and not same_unit(keyed_height, heights[0]):
        notes.append(
            f"For heights the CRS says {unit_name(heights[0])} and the units key {unit_name(keyed_height)}; "
            f"the key wins. {CURE}"
        )
    return Declaration(
        "GeoTIFF keys",
        crs,
        unprojected,
        keyed or next(iter(axes), None),
        keyed_height or next(iter(heights), None),
        _vertical_datum(vertical or crs) or _datum_name(keys.get(VERTICAL_DATUM_KEY, keys.get(VERTICAL_KEY, 0))),
        tuple(notes),
    )


def key_values(directory: bytes) -> dict[int, int]:
    """The keys whose values are in the directory itself."""
    entries = struct.iter_unpack("<4H", directory[8 : len(directory) // 8 * 8])
    return {key: value for key, elsewhere, _, value in entries if not elsewhere}


def parse(text: str) -> pyproj.CRS | None:
    """Parses WKT or an EPSG code. Returns None for anything else, even if PROJ would accept it."""
    if "[" not in text and not text.removeprefix("EPSG:").isdigit():
        return None
    try:
        return pyproj.CRS(text)
    except CRSError:
        return None


def horizontal(crs: pyproj.CRS) -> pyproj.CRS:
    if crs.is_bound and crs.source_crs is not None:
        return horizontal(crs.source_crs)
    return horizontal(crs.sub_crs_list[0]) if crs.sub_crs_list else crs


@cache
def linear_units() -> dict[int, float]:
    return {int(unit.code): unit.conv_factor for unit in get_units_map("EPSG", "linear").values()}


def _split_vertical(wkt: str) -> tuple[str, str]:
    """WKT 1 without its vertical part, and that part. Writers put it inside or after PROJCS, where PROJ ignores it."""
    if (start := VERTICAL_PART.search(wkt)) is None:
        return wkt, ""
    depth = 1
    for token in re.finditer(r'"[^"]*"|[\[\]]', wkt[start.end() :]):
        depth += {"[": 1, "]": -1}.get(token[0], 0)
        if depth == 0:
            end = start.end() + token.end()
            return wkt[: start.start()] + wkt[end:], wkt[start.start() : end].lstrip(", \t\r\n")
    return wkt[: start.start()], wkt[start.start() :].lstrip(", \t\r\n")


def _with_true_feet(wkt: str) -> tuple[str, list[str]]:
    """Corrects feet of length 1, which would misplace the projection. Returns the WKT and those units' names."""
    names = []

    def mended(node: re.Match[str]) -> str:
        if float(node[2]) != 1 or not FEET.search(node[1]):
            return node[0]
        names.append(node[1])
        return f'UNIT["{node[1]}",{METRES_PER_UNIT["us-ft" if SURVEY_FEET.search(node[1]) else "ft"]!r}'

    return UNIT_NODE.sub(mended, wkt), list(dict.fromkeys(names))


def _vertical_datum(crs: pyproj.CRS | None) -> str:
    if crs is None:
        return ""
    if crs.is_bound or crs.sub_crs_list:
        return _vertical_datum(crs.source_crs if crs.is_bound else crs.sub_crs_list[-1])
    if crs.is_vertical:
        return crs.datum.name if crs.datum else ""
    return ELLIPSOID if crs.is_projected and len(crs.axis_info) == 3 else ""


def _datum_name(code: int) -> str:
    if code in GEOTIFF_ELLIPSOIDS:
        return ELLIPSOID
    try:
        return pyproj.crs.Datum.from_epsg(code).name if code in GEOTIFF_DATUMS else ""
    except CRSError:
        return ""
