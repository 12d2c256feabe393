"""How a projection distorts lengths at one place."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache

import pyproj
from pyproj.exceptions import ProjError

TOLERANCE = 0.02  # distortion up to this is left as it is, which covers every national grid
MOST_SHEAR = 0.15  # more makes features meaningless; EPSG:3035 stays below it, even on the Canaries
# These projection methods are meant for one region, within which they distort less than TOLERANCE.
REGIONAL_METHODS = re.compile("Transverse|Conic|Oblique|Cassini|Krovak")
DECIMALS = 3  # scales are rounded to this, so that nearby tiles share a scale and give identical results
STEP_METRES = 100.0
AREA_MARGIN = 3.0  # degrees by which surveys overstep the area that their CRS is meant for


@dataclass(frozen=True)
class Distortion:
    scale: tuple[float, float] = (1.0, 1.0)  # metres on the map for each on the ground, along x and y
    shear: float = 0.0  # the cosine of the angle between x and y on the ground
    outside: bool = False  # whether the place is so far outside the CRS's area that the CRS must be wrong


@dataclass(frozen=True)
class _Projection:
    to_degrees: pyproj.Transformer
    ellipsoid: pyproj.Geod
    unit: float
    area: tuple[float, float, float, float] | None  # west, south, east, north
    regional: bool


@lru_cache(maxsize=64)
def _projection(wkt: str, code: int | None) -> _Projection | None:
    crs = pyproj.CRS(wkt)
    area = (pyproj.CRS.from_epsg(code) if code else crs).area_of_use
    try:
        degrees = pyproj.crs.GeographicCRS(datum=crs.datum)
        to_degrees, ellipsoid = pyproj.Transformer.from_crs(crs, degrees, always_xy=True), crs.get_geod()
    except ProjError:  # a projection that PROJ can name, but not invert
        return None
    unit = crs.axis_info[0].unit_conversion_factor
    regional = bool(crs.coordinate_operation and REGIONAL_METHODS.search(crs.coordinate_operation.method_name))
    return (
        None if ellipsoid is None else _Projection(to_degrees, ellipsoid, unit, area.bounds if area else None, regional)
    )


@lru_cache(maxsize=4096)  # a tile's place is asked for with each of its neighbours
def distortion_at(wkt: str, code: int | None, x: float, y: float) -> Distortion:
    """The distortion at x and y, in metres. It is measured on the ellipsoid, where Web Mercator is not conformal."""
    if (projection := _projection(wkt, code)) is None:
        return Distortion()
    xs, ys = (
        [value / projection.unit for value in axis] for axis in ((x, x + STEP_METRES, x), (y, y, y + STEP_METRES))
    )
    east, north = projection.to_degrees.transform(xs, ys)
    azimuths, _, lengths = projection.ellipsoid.inv([east[0]] * 2, [north[0]] * 2, east[1:], north[1:])
    if not all(math.isfinite(length) and length > 0 for length in lengths):
        return Distortion(outside=True)
    along_x, along_y = (round(STEP_METRES / length, DECIMALS) for length in lengths)
    shear = abs(math.cos(math.radians(azimuths[0] - azimuths[1])))
    true_to_scale = max(abs(along_x - 1), abs(along_y - 1)) <= TOLERANCE
    if true_to_scale and shear <= TOLERANCE:
        return Distortion()
    within = _is_within(projection.area, east[0], north[0]) if projection.area else not projection.regional
    if not within or min(along_x, along_y) == 0:
        return Distortion(outside=True)
    return Distortion((1.0, 1.0) if true_to_scale else (along_x, along_y), shear)


def _is_within(area: tuple[float, float, float, float], longitude: float, latitude: float) -> bool:
    west, south, east, north = area
    width = east - west if east >= west else east - west + 360  # the area may cross the date line
    return (longitude - west + AREA_MARGIN) % 360 <= width + 2 * AREA_MARGIN and (
        south - AREA_MARGIN <= latitude <= north + AREA_MARGIN
    )
