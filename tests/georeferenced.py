"""Tiles with CRS records as real writers leave them, and a slope whose true features are known."""

import laspy
import numpy as np
import pyproj
import pytest

from .clouds import columns_of, make_las

US_FOOT = 1200 / 3937
UTM = np.array([500_000, 4_000_000, 100])


def wkt_of(code, dialect="WKT1_GDAL"):
    return pyproj.CRS(code).to_wkt(dialect)


def slope(count=1200, seed=0, size=(18, 18)):
    """Metres on a plane that rises by 45° towards the north-east."""
    x, y = np.random.default_rng(seed).uniform(0, size, (count, 2)).T
    return np.column_stack([x, y, (x + y) / np.sqrt(2)])


def write_tile(path, xyz, wkt=None, keys=None, wkt_bit=None, scale=0.001, point_format=6, **options):
    """`xyz` is in the file's units, and `keys` maps GeoTIFF keys to their values."""
    offset = np.floor(xyz.min(axis=0))
    las = make_las(np.rint((xyz - offset) / scale), point_format=point_format, scale=scale, offset=offset, **options)
    if wkt is not None:
        las.vlrs.append(laspy.VLR("LASF_Projection", 2112, "", wkt.encode() + b"\0"))
    if keys is not None:
        entries = [(1, 1, 0, len(keys)), *((key, 0, 1, value) for key, value in keys.items())]
        las.vlrs.append(laspy.VLR("LASF_Projection", 34735, "", np.array(entries, "<u2").tobytes()))
    las.header.global_encoding.wkt = wkt is not None if wkt_bit is None else wkt_bit
    path.parent.mkdir(parents=True, exist_ok=True)
    las.write(path)
    return path


def projected(local, code, longitude, latitude):
    """Metres east and north of a place, in a CRS's coordinates. Heights stay."""
    around = pyproj.CRS(f"+proj=aeqd +lon_0={longitude} +lat_0={latitude} +datum=WGS84")
    x, y = pyproj.Transformer.from_crs(around, code, always_xy=True).transform(local[:, 0], local[:, 1])
    return np.column_stack([x, y, local[:, 2]])


def assert_true_slope(output, local):
    """Against the geometry itself: the plane's normal, and the distance to the 20th nearest point."""
    from scipy.spatial import cKDTree

    found = columns_of(output, ["normal_z", "neighborhood_extent"])
    assert found["normal_z"] == pytest.approx(0.5**0.5, abs=2e-3)
    assert found["neighborhood_extent"] == pytest.approx(cKDTree(local).query(local, 20)[0][:, -1], rel=1e-3, abs=2e-3)
