"""A tile's coordinate system: its units, and whether another tile shares it."""

import math
import struct
import warnings
from dataclasses import dataclass
from functools import lru_cache

import pyproj
from pyproj.database import get_units_map
from pyproj.exceptions import CRSError

from ..spec.grid import Triple
from ..spec.settings import METRES_PER_UNIT
from .header import Header

WKT, GEO_KEYS = ("LASF_Projection", 2112), ("LASF_Projection", 34735)
MODEL_KEY, GEOGRAPHIC_KEY, PROJECTED_KEY, UNITS_KEY, VERTICAL_KEY, VERTICAL_UNITS_KEY = (
    1024,
    2048,
    3072,
    3076,
    4096,
    4099,
)
PROJECTED_MODEL, GEOGRAPHIC_MODEL = 1, 2
CURE = "Give --units if that is wrong."
NO_CRS = f"No usable CRS, so metres are assumed. {CURE}"
NOT_PLACEMENT = ("units", "to_meter", "vunits", "towgs84", "datum", "ellps", "no_defs", "type", "a", "b", "rf")


@dataclass(frozen=True)
class Identity:
    """Enough of a horizontal CRS to recognise it in another spelling. Empty if there is none."""

    name: str = ""
    code: int | None = None
    projection: str = ""

    def may_border(self, other: "Identity") -> bool:
        if self.code and other.code:
            return self.code == other.code
        return not self.projection or not other.projection or self.projection == other.projection


@dataclass(frozen=True)
class Crs:
    identity: Identity
    unit: Triple  # metres
    claims_degrees: bool
    wkt: str | None
    notes: tuple[str, ...]


def read_crs(header: Header, units: str | None) -> Crs:
    wkt, keys = (next((record.data for record in header.records(key)), b"") for key in (WKT, GEO_KEYS))
    return _interpret(wkt.partition(b"\0")[0].decode("utf-8", "replace"), keys, units)


@lru_cache(maxsize=256)
def _interpret(wkt: str, directory: bytes, units: str | None) -> Crs:
    entries = struct.iter_unpack("<4H", directory[8 : len(directory) // 8 * 8])
    keys = {key: value for key, elsewhere, _, value in entries if not elsewhere}
    projected = PROJECTED_KEY in keys or keys.get(MODEL_KEY) == PROJECTED_MODEL
    crs = _parse(wkt) or _parse(f"EPSG:{keys.get(PROJECTED_KEY if projected else GEOGRAPHIC_KEY)}")
    flat = None if crs is None else _horizontal(crs)
    degrees = flat.is_geographic if flat is not None else keys.get(MODEL_KEY) == GEOGRAPHIC_MODEL
    identity = Identity() if flat is None or degrees or flat.is_engineering else _identify(flat)

    axes = [axis.unit_conversion_factor for axis in crs.axis_info] if crs is not None and not degrees else []
    axes = [size for size in axes if 1e-6 < size < 1e6]
    vertical = _parse(f"EPSG:{keys.get(VERTICAL_KEY)}")
    heights = axes[2:] or ([vertical.axis_info[0].unit_conversion_factor] if vertical and vertical.is_vertical else [])
    keyed, keyed_height = (_linear_units().get(keys.get(key, 0)) for key in (UNITS_KEY, VERTICAL_UNITS_KEY))
    across = keyed or (axes[0] if axes else 1.0)
    up = keyed_height or (heights[0] if heights else across)

    notes = []
    if units:
        if (keyed or axes) and not (_same(across, METRES_PER_UNIT[units]) and _same(up, METRES_PER_UNIT[units])):
            notes.append(f"The file says {_name(across)}, with heights in {_name(up)}; --units {units} wins.")
        across = up = METRES_PER_UNIT[units]
    elif keyed and axes and not _same(keyed, axes[0]):
        notes.append(f"The CRS says {_name(axes[0])} and the units key says {_name(keyed)}; the key wins. {CURE}")
    elif keyed_height and heights and not _same(keyed_height, heights[0]):
        notes.append(f"For heights the CRS says {_name(heights[0])} and the units key {_name(up)}; the key wins.")
    elif degrees:
        notes.append(f"The CRS says degrees and the coordinates cannot be, so {_name(across)} is assumed. {CURE}")
    elif not keyed and not identity.projection and across == 1:
        notes.append(NO_CRS)
    across, up = _exact(across), _exact(up)
    return Crs(
        identity, (across, across, up), degrees and not units, None if crs is None else crs.to_wkt(), tuple(notes)
    )


def _parse(text: str) -> pyproj.CRS | None:
    if "[" not in text and not text.removeprefix("EPSG:").isdigit():
        return None
    try:
        return pyproj.CRS(text)
    except CRSError:
        return None


def _horizontal(crs: pyproj.CRS) -> pyproj.CRS:
    if crs.is_bound and crs.source_crs is not None:
        return _horizontal(crs.source_crs)
    return _horizontal(crs.sub_crs_list[0]) if crs.sub_crs_list else crs


def _identify(crs: pyproj.CRS) -> Identity:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "You will likely lose important projection information")
        try:
            terms = crs.to_dict()
        except CRSError:
            terms = {}
    placement = {key: round(value, 3) if isinstance(value, int | float) else value for key, value in terms.items()}
    projection = " ".join(f"{key}={placement[key]}" for key in sorted(placement) if key not in NOT_PLACEMENT)
    radius = round(crs.ellipsoid.semi_major_metre) if crs.ellipsoid else 0
    return Identity(crs.name, crs.to_epsg(), f"{projection or crs.name} a={radius}")


@lru_cache(maxsize=1)
def _linear_units() -> dict[int, float]:
    return {int(unit.code): unit.conv_factor for unit in get_units_map("EPSG", "linear").values()}


def _same(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=1e-7)


def _exact(size: float) -> float:
    """WKT rounds the survey foot in many ways."""
    return next((known for known in METRES_PER_UNIT.values() if _same(size, known)), size)


def _name(size: float) -> str:
    return next((name for name, known in METRES_PER_UNIT.items() if _same(size, known)), f"units of {size:g} m")
