"""Raster features and found ground, as part of a recipe."""

import numpy as np
import pytest

from lidar_dask import RequestError, compute_features
from lidar_dask.compute import rasterize
from lidar_dask.compute.executor import Executor
from lidar_dask.engines.base import Demand, Points
from lidar_dask.machine.metrics import Meter
from lidar_dask.rasters.cells import CELL
from lidar_dask.rasters.ground import find_ground
from lidar_dask.rasters.placing import nested_extents, whole_cloud
from lidar_dask.spec.grid import Frame
from lidar_dask.spec.raster_features import RASTER_FEATURES
from lidar_dask.spec.raster_step import CELL_BYTES, FAR_CELL_BYTES, POINT_BYTES, TAGGING_BYTES, TAGGING_CELL_BYTES
from lidar_dask.spec.settings import Settings
from lidar_dask.spec.tags import ANY_POINT, BLOCK_LOWEST, EXTREME, GROUND, IGNORED, MULTIPLE

from ..clouds import street
from ..rasters.scenes import shallow_low_noise
from ..reference import assert_identical
from ..tiles.test_seams import assert_tiles_equal, cut

ORIGIN = np.array([700_000, 6_600_000, 0])
FRAME = Frame((0.01, 0.01, 0.01), tuple(ORIGIN.tolist()))
RECIPE = Settings.of({"features": [*RASTER_FEATURES, "height_above_ground"], "ground": "auto"}).recipe()
(STEP,) = RECIPE.feature_steps
MIXED = "above_lowest_9m,planarity,is_ground,normal_z,height_above_surface"


def test_columns_come_in_the_order_asked_for(real_device):
    xyz = street(2000)[0] / 100 + ORIGIN
    mixed = compute_features(xyz, features=MIXED, k=[10, 20], device=real_device)
    assert list(mixed)[:3] == ["above_lowest_9m", "planarity_k10", "is_ground"] and len(mixed) == 7
    searched = compute_features(xyz, features="planarity,normal_z", k=[10, 20], device=real_device)
    assert_identical(searched, {name: mixed[name] for name in searched})
    assert np.array_equal(mixed["is_ground"], find_ground(whole_cloud(xyz)).is_ground)


def test_heights_from_found_ground(real_device):
    xyz = street(2000)[0] / 100 + ORIGIN
    options = {"features": "height_above_ground,roof_score", "device": real_device}
    found = compute_features(xyz, features="is_ground", device=real_device)["is_ground"].astype(np.uint8)
    assert_identical(
        compute_features(xyz, ground="auto", **options), compute_features(xyz, classification=2 * found, **options)
    )


def test_strays_and_ignored_points_change_nothing(device):
    steps, classes = street(2000)
    xyz, kept = steps / 100 + ORIGIN, classes != 7
    options = {"features": MIXED + ",height_above_ground", "ground": "auto", "device": device}
    with_strays = np.vstack([xyz, [[0, 0, -2e6]]])
    found = compute_features(with_strays, classification=np.append(classes, 1), ignore_classes=7, **options)
    assert_identical(compute_features(xyz[kept], **options), {name: own[:-1][kept] for name, own in found.items()})
    assert all(np.isnan(values[:-1][~kept]).all() for values in found.values())


def test_ignored_noise_shapes_no_ground_and_no_noise(real_device):
    scene = shallow_low_noise(28, 0.05)
    xyz, is_noise = np.c_[scene.x, scene.y, scene.z].round(2) + ORIGIN, scene.z < scene.terrain
    options = {"features": "is_ground,is_noise,noise_side,height_above_surface", "device": real_device}
    found = compute_features(xyz, classification=np.where(is_noise, 7, 1), ignore_classes=7, **options)
    assert_identical(compute_features(xyz[~is_noise], **options), {name: found[name][~is_noise] for name in found})


def test_strays_are_noise_and_cost_few_cells(real_device, monkeypatch):
    sizes = []

    def counting(*arguments):
        extents = nested_extents(*arguments)
        sizes.append(np.prod(extents[0].shape(CELL)))
        return extents

    monkeypatch.setattr(rasterize, "nested_extents", counting)
    strays = np.random.default_rng(0).integers(-25_000, 25_000, (100, 3)) * [1, 1, 0.01]
    xyz = np.vstack([street(2000)[0] / 100, strays]) + ORIGIN
    found = compute_features(xyz, features="noise_side,above_lowest_9m,is_ground", device=real_device)
    assert len(sizes) < 10 and sum(sizes) < 200**2
    assert [np.unique(values[-100:]).tolist() for values in found.values()] == [[1], [0], [0]]


@pytest.mark.slow
def test_tiles_have_no_seam_in_found_ground(run, real_device, tmp_path):
    """The strip is wider than one raster, and than the reach."""
    steps, classes = street(9000, size=150)
    steps[:, 0] += np.arange(len(steps)) % 12 * 15_000
    paths, rows = cut(tmp_path / "in", steps, classes, np.digitize(steps[:, 0], [4500, 4560, 21_000]))
    options = {
        "features": "height_above_ground,is_ground,below_highest_27m,roof_share_9m",
        "ground": "auto",
        "device": real_device,
    }
    assert run(paths, **options).ok
    assert_tiles_equal(compute_features(steps / 100 + ORIGIN, **options), paths, rows, tmp_path / "out")


@pytest.mark.slow
@pytest.mark.parametrize("tagged_at_once", [10**6, 170])
def test_every_engine_cuts_the_far_halo(run, device, tmp_path, monkeypatch, tagged_at_once):
    """Two pairs of tiles lie beyond the reach of each other's cells, and within that of their blocks."""
    monkeypatch.setattr("lidar_dask.tiles.strips.tagging_rows", lambda *_: tagged_at_once)
    steps, classes = street(1500)
    steps[750:, 0] += 25_000
    paths, rows = cut(tmp_path / "in", steps, classes, steps[:, 0] // 2000)
    options = {"features": "noise_side,height_above_surface,height_above_ground", "ground": "auto"}
    assert run(paths, device=device, **options).ok
    assert_tiles_equal(compute_features(steps / 100 + ORIGIN, device="cpu", **options), paths, rows, tmp_path / "out")


def test_returns_must_be_given():
    with pytest.raises(RequestError, match=r"pass number_of_returns=las\.number_of_returns"):
        compute_features(np.zeros((5, 3)), features="multiple_returns_3m", device="cpu")


def rasterized(device, steps, tags, queries):
    """Every column, the tags, and the peak memory beside those: after tagging, and at the end."""
    meter = Meter()
    with Executor(Settings.of({"device": device})).engine.session(meter, Demand(1 << 28, 1 << 28)) as session:
        points = Points(steps.astype(np.int32), tags.astype(np.uint8)).each(session.upload)
        rasterize.tag_extremes(session, points, FRAME)
        tagging = meter.peak_bytes - points.nbytes
        columns = rasterize.compute_rasters(session, points, FRAME, queries, RECIPE, STEP)
        found = {name: session.to_host(values) for name, values in {**columns, "tags": points.tags}.items()}
    return found, tagging, meter.peak_bytes - points.nbytes - 4 * queries * len(columns)


@pytest.mark.parametrize("ignored", [0, 0.1])
def test_the_gpu_writes_the_same_columns_and_tags(gpu, ignored):
    random, steps = np.random.default_rng(0), street(6000, size=120)[0] // 10 * 10  # so that extremes have ties
    steps = steps[np.argsort(steps[:, 0], kind="stable")]
    tags = (random.random((len(steps), 2)) < (0.3, ignored)) @ (MULTIPLE, IGNORED)
    expected, found = (rasterized(device, steps, tags, 2000)[0] for device in ("cpu", gpu))
    assert all((expected["tags"][2000:] & bits == bits).any() for bits in (GROUND, EXTREME, BLOCK_LOWEST))
    assert_identical(expected, found)


@pytest.mark.slow
@pytest.mark.parametrize(("count", "own_side", "side"), [(100_000, 16, 16), (20_000, 200, 200), (40_000, 30, 900)])
def test_the_memory_constants_cover_the_gpu(gpu, count, own_side, side):
    """The cloud is tall, so that most points are searched for high noise, and some faces for crags."""
    steps = np.random.default_rng(0).uniform(-50, 50, (count, 3)) * (side, side, 300)
    steps[: count // 2, :2] *= own_side / side
    near, far = (min(own_side + 2 * STEP.reach(tag), side + 32) + 8 for tag in (ANY_POINT, BLOCK_LOWEST))
    peak = rasterized(gpu, steps, np.zeros(count), count // 2)[2]
    assert 0.5 < peak / (count * POINT_BYTES + near**2 * CELL_BYTES + far**2 * FAR_CELL_BYTES) < 1


@pytest.mark.slow
def test_the_memory_constants_cover_a_stray_on_the_gpu(gpu):
    """The rest of the cloud is then copied into a patch."""
    steps = np.vstack([np.random.default_rng(0).uniform(0, 1000, (100_000, 3)), [[10**6, 0, 0]]])
    _, tagging, peak = rasterized(gpu, steps, np.zeros(len(steps)), len(steps))
    assert 0.5 < tagging / (len(steps) * TAGGING_BYTES + 16**2 * TAGGING_CELL_BYTES) < 1
    assert 0.5 < peak / (len(steps) * POINT_BYTES + 48**2 * (CELL_BYTES + FAR_CELL_BYTES)) < 1


def test_a_cloud_that_is_all_ignored_has_no_values(device):
    found = rasterized(device, street(50)[0], np.full(len(street(50)[0]), IGNORED), 10)[0]
    assert (found.pop("tags") == IGNORED).all() and np.isnan(list(found.values())).all()
