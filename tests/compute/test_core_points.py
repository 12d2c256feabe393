"""`compute(xyz, at=points)`: features at chosen points, from the whole cloud's neighbourhoods."""

import numpy as np
import pytest

from lidar_dask import FeatureComputer, RequestError, compute_features
from lidar_dask.spec.features import feature_set

from ..clouds import street
from ..reference import Reference, assert_close, assert_identical
from .test_computer import on_host, tight  # noqa: F401

ORIGIN = np.array([770_500.0, 6_277_500.0, 20.0])


@pytest.mark.parametrize("options", [{}, {"radius": 1}, {"ground": "auto"}])
def test_a_subsample_has_the_values_of_the_whole_cloud(device, options):
    steps, classes = street(1500)
    xyz, rows = steps * 0.01 + ORIGIN, np.random.default_rng(0).choice(1500, 200)
    xyz[np.flatnonzero(classes == 2)[::2], :2] = xyz[np.flatnonzero(classes == 2)[0], :2]  # ground above ground
    computer = FeatureComputer(features="full,mean_distance,height_above_terrain", device=device, **options)
    whole = computer.compute(xyz, classification=classes)
    assert_identical(
        computer.compute(xyz, classification=classes, at=xyz[rows]), {n: v[rows] for n, v in whole.items()}
    )


def test_a_point_off_the_grid_changes_no_other(device):
    """A lattice is all ties, which any rounding of the cloud would break anew."""
    xyz = np.argwhere(np.ones((8, 8, 3))) * 0.1 + ORIGIN + 0.003
    computer = FeatureComputer(features="full", k=9, device=device, ground="auto")
    columns = computer.compute(xyz, at=np.vstack([xyz[50] + np.pi / 100, xyz]))
    assert_identical({name: values[1:] for name, values in columns.items()}, computer.compute(xyz))


def test_points_off_the_cloud_and_its_grid_match_the_reference(device):
    steps, classes = street(1500)
    cores = np.concatenate([steps[:60] + np.random.default_rng(1).uniform(-40, 40, (60, 3)), [[90_000, 0, 0]]])
    names = [*feature_set("full"), "mean_distance", "height_above_terrain"]
    columns = compute_features(steps * 0.01, classification=classes, at=cores * 0.01, features=names, device=device)
    expected = Reference(np.concatenate([steps, cores]), 0.01, classes, len(cores)).features(1500 + np.arange(61))
    assert_close(columns, expected, np.arange(61))
    assert columns["neighbor_count"].tolist() == [*expected["neighbor_count"][:60], 0]


def test_pieces_and_arrays_on_the_gpu_change_nothing(gpu, tight):  # noqa: F811
    import cupy

    xyz = street(5000, size=400)[0] * 0.01
    cores = xyz[::7] + 0.25
    whole = compute_features(xyz, at=cores, device=gpu)
    computer = FeatureComputer(device=gpu, vram_limit="32MB")
    assert_identical(computer.compute(xyz, at=cupy.asarray(cores)), whole)
    assert computer.stats["pieces"] > 2
    assert_identical(on_host(compute_features(cupy.asarray(xyz), at=cores, device=gpu)), whole)


def test_no_points_and_masked_points(device):
    xyz = street(300)[0] * 0.01
    computer = FeatureComputer(features="neighbor_count", device=device)
    assert computer.compute(xyz, at=[])["neighbor_count"].shape == (0,)
    assert computer.compute([], at=xyz[:2])["neighbor_count"].tolist() == [0, 0]
    masked = np.ma.masked_array(xyz[:2], [[True] * 3, [False] * 3])
    assert np.isnan(computer.compute(xyz, at=masked)["neighbor_count"]).tolist() == [True, False]


def test_own_points_on_the_gpu_and_ignored_ones(gpu):
    import cupy

    xyz, withheld = street(300)[0] * 0.01, np.arange(300) == 7
    computer = FeatureComputer(features="mean_distance", ignore_withheld=True, device=gpu)
    whole = computer.compute(xyz, withheld=withheld)["mean_distance"]
    at = np.ma.masked_array(xyz[[3, 5, 3, 7, 9]], np.arange(15).reshape(5, 3) >= 12)
    found = computer.compute(cupy.asarray(xyz), withheld=withheld, at=at)["mean_distance"].get()
    assert found[:3].tolist() == whole[[3, 5, 3]].tolist() and found[3] > 0 and np.isnan(found[4])
    assert np.isnan(computer.compute(xyz, withheld=withheld, at=at[4:])["mean_distance"]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"at": [1, 2, 3]}, r"at must be numbers of shape \(n, 3\)"),
        ({"at": [[0, np.nan, 0]]}, "xyz or at holds NaN"),
        ({"at": [[0, 0, 0]], "neighbors": np.zeros((300, 5), int)}, "needs the built-in search"),
        ({"at": [[0, 0, 0]], "features": "is_ground"}, "is_ground comes from rasters"),
    ],
)
def test_what_cannot_be_done_is_refused(options, message):
    with pytest.raises(RequestError, match=message):
        compute_features(street(300)[0] * 0.01, device="cpu", **options)
