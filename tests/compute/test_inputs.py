"""Arrays as users hold them."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from lidar_dask import RequestError, compute_features

from ..clouds import street
from ..reference import Reference, assert_close, assert_identical

STEPS, CLASSES = street(600)
XYZ = STEPS * 0.01


def test_float32_far_from_the_origin_is_warned_of(device):
    with pytest.warns(UserWarning, match=r"float32, .* rounded them to 0\.5 m"):
        compute_features((XYZ + np.array([700_000, 6_600_000, 0])).astype(np.float32), device=device)
    with warnings.catch_warnings(action="error"):
        compute_features((XYZ + 1000).astype(np.float32), device=device)


def test_masked_points_are_ignored(device):
    xyz, classes = np.ma.array(XYZ.copy()), np.ma.array(CLASSES.astype(int))
    xyz[::7, 2], classes[::11] = np.nan, -1
    xyz[::7, 2], classes[::11] = np.ma.masked, np.ma.masked
    kept = ~(xyz.mask[:, 2] | classes.mask)
    options = {"features": "full", "device": device}
    columns = compute_features(xyz, classification=classes, **options)
    expected = compute_features(XYZ[kept], classification=CLASSES[kept], **options)
    assert_identical({name: values[kept] for name, values in columns.items()}, expected)
    assert all(np.isnan(values[~kept]).all() for values in columns.values())
    assert np.isnan(compute_features(np.ma.masked_invalid(XYZ * np.nan), device=device)["planarity"]).all()


@pytest.mark.parametrize("nothing", [np.empty((0, 3)), []])
def test_no_points_with_classes(device, nothing):
    columns = compute_features(nothing, classification=[], features="full", device=device)
    assert [len(values) for values in columns.values()] == [0] * 30


@pytest.mark.parametrize("kind", ["Float64", "float64[pyarrow]", "table"])
def test_frames(kind):
    frame, classes = pd.DataFrame(XYZ, columns=list("xyz")), pd.Series(CLASSES)
    if kind == "table":
        frame, classes = pa.Table.from_pandas(frame), pa.chunked_array([CLASSES])
    else:
        frame, classes = frame.astype(kind), classes.astype("UInt8" if kind == "Float64" else "uint8[pyarrow]")
    options = {"features": "full", "device": "cpu"}
    expected = compute_features(XYZ, classification=CLASSES, **options)
    assert_identical(compute_features(frame, classification=classes, **options), expected)


def test_a_frame_with_a_gap_or_with_text_is_refused():
    frame = pd.DataFrame(XYZ).astype("Float64")
    with pytest.raises(RequestError, match="must be numbers"):
        compute_features(frame.astype({0: str}), device="cpu")
    frame.iloc[3, 1] = pd.NA
    with pytest.raises(RequestError, match="Remove those points"):
        compute_features(frame, device="cpu")


@pytest.mark.parametrize(("size", "origin"), [(1e-2, 700_000), (1e-3, 0), (1e-6, 1), (1e-9, 0)])
def test_a_tiny_cloud_on_no_grid(device, size, origin):
    xyz = np.random.default_rng(0).uniform(0, size, (800, 3)) + origin
    points = np.arange(0, 800, 8)
    expected = Reference((xyz - origin) / size, 1).features(points, full=False)
    powers = {"density": -3, "neighborhood_extent": 1, "omnivariance": 2} | {f"eigenvalue_{i}": 2 for i in (1, 2, 3)}
    columns = compute_features(xyz, device=device)
    assert_close(
        {name: own.astype(float) / size ** powers.get(name, 0) for name, own in columns.items()}, expected, points
    )
