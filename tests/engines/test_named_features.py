"""The searched features that belong to no set: `mean_distance` and `height_above_terrain`."""

import laspy
import numpy as np
import pytest
from scipy.interpolate import LinearNDInterpolator

from lidar_dask import compute_features

from ..clouds import street
from ..reference import Reference, assert_close, assert_identical
from .test_features import ORIGIN, sample

BOTH = "mean_distance,height_above_terrain"


def terrain(ground, points, device):
    xyz, classes = np.concatenate([points, ground]).astype(float), np.repeat([1, 2], [len(points), len(ground)])
    columns = compute_features(xyz, classification=classes, features="height_above_terrain", device=device)
    return columns["height_above_terrain"][: len(points)]


@pytest.mark.parametrize(("options", "k", "radius"), [({}, 20, 10), ({"radius": 1}, 0, 1)])
def test_match_the_reference(device, options, k, radius):
    steps, classes = street(1500)
    columns = compute_features(steps * 0.01 + ORIGIN, classification=classes, features=BOTH, device=device, **options)
    points = sample(len(steps), 100)
    assert_close(columns, Reference(steps, 0.01, classes).features(points, k, radius), points)


def test_mean_distance_at_the_best_k(real_device):
    steps = street(1500)[0]
    columns, points = (
        compute_features(steps * 0.01, features="mean_distance", k="auto", device=real_device),
        sample(1500, 40),
    )
    assert_close(columns, Reference(steps, 0.01).features(points, "auto", full=False), points)


def test_ties_and_piles_follow_the_tie_rule(device):
    rng = np.random.default_rng(2)
    steps = np.concatenate([rng.integers(0, (16, 16, 5), (900, 3)), np.full((200, 3), 5)])
    classes = rng.choice([1, 2], len(steps)).astype(np.uint8)
    columns = compute_features(steps * 0.25, classification=classes, features=BOTH, device=device)
    points = sample(len(steps), 150)
    assert_close(columns, Reference(steps, 0.25, classes).features(points), points)


def test_order_grid_and_engine_do_not_matter(device):
    steps, classes = street(1500)
    order = np.random.default_rng(4).permutation(len(steps))
    whole = compute_features(steps * 0.01, classification=classes, features=BOTH, device="cpu")
    xyz = np.concatenate([steps[order] * 0.01 + ORIGIN + 0.123456789, [ORIGIN + 1e5 + 0.123466789]])  # on a finer grid
    moved = compute_features(xyz, classification=np.append(classes[order], 2), features=BOTH, device=device)
    assert_identical({name: values[order] for name, values in whole.items()}, {n: v[:-1] for n, v in moved.items()})


def test_they_change_no_other_column(device):
    steps, classes = street(600)
    options, others = {"classification": classes, "device": device}, "height_above_ground,roof_score"
    alone = compute_features(steps * 0.01, features=others, **options)
    alone |= compute_features(steps * 0.01, features=BOTH, **options)
    assert_identical(compute_features(steps * 0.01, features=f"{others},{BOTH}", **options), alone)


def test_mean_distance_leaves_out_the_point_itself(device):
    xyz = np.array([[0, 0, 0], [3, 0, 0], [0, 4, 0], [0, 0, 0], [99.0, 0, 0]])
    options = {"features": "mean_distance", "device": device}
    searched = compute_features(xyz, **options)["mean_distance"]
    np.testing.assert_allclose(searched, [7 / 3, 11 / 3, 13 / 3, 7 / 3, np.nan])
    neighbors = np.array([[0, 1, 2], [0, 2, -1], [2, -1, -1], [0, 1, 3], [-1, -1, -1]])
    listed = compute_features(xyz, neighbors=neighbors, **options)["mean_distance"]
    np.testing.assert_array_equal(listed, [3.5, 4, np.nan, 1.5, np.nan])


def test_terrain_follows_a_slope(device):
    rng = np.random.default_rng(5)
    ground, points = rng.integers(0, 2000, (1000, 3)) / 100, rng.integers(300, 1700, (100, 3)) / 100
    ground[:, 2] = 0.5 * ground[:, 0]
    errors = terrain(ground, points, device) - (points[:, 2] - 0.5 * points[:, 0])
    assert np.median(np.abs(errors)) < 0.002


def test_terrain_with_too_little_ground(device):
    np.testing.assert_array_equal(
        terrain([[0, 0, 1]], [[0, 0, 3], [30, 40, 0], [30, 40.01, 0]], device), [2, -1, np.nan]
    )
    assert terrain([[0, 0, 1], [0, 0, 2]], [[0, 0, 5], [1, 0, 5]], device).tolist() == [3.5, 3.5]
    line = [[x, x % 2 / 100, x % 2 / 10] for x in range(8)]  # a plane through it would rise 10 m in every metre
    assert terrain(line, [[3.5, 2, 0], [3.5, -40, 0]], device) == pytest.approx([-0.05, -0.05], abs=0.01)
    ramp = [[x, y, 5 * x] for x in range(2) for y in range(4)]
    assert terrain(ramp, [[3, 1, 0]], device) == [-5]
    with pytest.warns(UserWarning, match="no ground point"):
        assert np.isnan(terrain(np.empty((0, 3)), [[0, 0, 0]], device)).all()


def errors_on_ground_left_out(folder, most=None):
    """95th percentiles for a TIN, `height_above_terrain` and `height_above_ground`, on a tenth of the ground."""
    tiles = [laspy.read(path) for path in sorted(folder.iterdir())]
    xyz = np.concatenate([las.xyz[np.asarray(las.classification) == 2] for las in tiles])
    xyz = xyz[np.argsort(xyz[:, 0], kind="stable")[:most]] - xyz.min(axis=0)
    out = np.random.default_rng(0).random(len(xyz)) < 0.1
    tin = xyz[out, 2] - LinearNDInterpolator(xyz[~out, :2], xyz[~out, 2])(xyz[out, :2])
    names = "height_above_terrain,height_above_ground"
    ours = compute_features(xyz, classification=np.where(out, 1, 2), features=names, device="cpu").values()
    return [np.percentile(np.abs(e[np.isfinite(tin)]), 95) for e in (tin, *(heights[out] for heights in ours))]


@pytest.mark.parametrize("scene", ["forest_pyfor", "ign_forest", "ign_riverside", "ign_cliff"])
@pytest.mark.slow
def test_terrain_is_as_good_as_a_tin(data, scene):
    tin, ours, _ = errors_on_ground_left_out(data / "scenes" / scene, 10_000)
    assert ours < 1.15 * tin
