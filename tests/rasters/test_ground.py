"""The ground filter gives the same bits on any tile and either engine, and keeps its scores."""

import numpy as np
import pytest

from lidar_dask.bench import ground as bench
from lidar_dask.errors import RequestError
from lidar_dask.rasters import ground, noise, walls
from lidar_dask.rasters.ground import find_ground
from lidar_dask.rasters.planes import DAMPING, FAR_DAMPING, fit_planes
from lidar_dask.spec.features import GROUND_FILTER_FAR as FAR
from lidar_dask.spec.features import GROUND_FILTER_NEAR as NEAR

from .cells import cells_of


def landscape(width, length, count):
    """Hills, terraces, rock, roofs of all sizes, trees, a lake and low noise, far from the CRS's origin."""
    random = np.random.default_rng(5)
    x, y = random.uniform(0, width, count), random.uniform(0, length, count)
    z = 12 * np.sin(x / 31) * np.cos(y / 23) + 3 * np.floor((x + y) / 70) + random.normal(0, 0.03, count)
    z += (np.hypot(x - width / 2, y - 20) < 15) * (15 + 0.8 * y + 0.3 * np.sin(1.3 * x) + 0.3 * np.sin(1.7 * y))
    for left, side in zip(range(0, width, 75), (20, 66, 8, 40, 30), strict=False):
        roof = (abs(x - left) < side / 2) & (abs(y - length + 10) < side / 2)
        z[roof] = z[roof].max() + 4
    z += (random.random(count) < 0.6) * (np.sin(x / 9) > 0.5) * random.uniform(0, 20, count)
    z -= (random.random(count) < 0.0005) * random.uniform(0, 20, count)
    return (np.c_[x, y, z] + (651_003.3, 6_862_017.7, -5))[np.hypot(x - 30, y - 10) > 12].round(3)


def results(xyz, margin=bench.MARGIN, xp=np):
    found = find_ground(cells_of(xyz, margin, xp=xp))
    is_ground, height = (values if xp is np else values.get() for values in (found.is_ground, found.height))
    assert (is_ground.dtype, height.dtype, found.surface.dtype) == (bool, np.float32, np.float32)
    return np.c_[is_ground, height]


@pytest.fixture(scope="module")
def survey():
    xyz = landscape(340, 70, 150_000)
    return xyz, results(xyz)


def test_order_and_corner_change_nothing(survey):
    xyz, expected = survey
    order = np.random.default_rng(0).permutation(len(xyz))
    np.testing.assert_array_equal(results(xyz[order], FAR), expected[order])


@pytest.mark.parametrize("centre", [60.5, 169.9, 290])
def test_a_tile_needs_only_its_halo(survey, centre):
    xyz, expected = survey
    beyond = abs(xyz[:, 0] - xyz[:, 0].min() - centre) - 15
    kept = (beyond <= NEAR) | ((beyond <= FAR) & cells_of(xyz, 0).is_extreme())
    cut = results(xyz[kept])
    np.testing.assert_array_equal(cut[beyond[kept] <= 0], expected[beyond <= 0])


def test_the_steps_add_up_to_far():
    """Few clouds carry an effect all the way, so this follows the farthest cell that each step reads."""

    def blocks(cell, side, radius):
        return (cell // side + radius + 1) * side - 1

    def plane(cell, levels):
        for level in reversed(range(levels)):
            cell = blocks(cell, 2**level, 1)
        return cell

    for start in range(4):
        cell = plane(plane(start, ground.SURFACE_LEVELS) + ground.GROWTH, ground.GROWTH_LEVELS)
        cell = blocks(cell, 2, 1 + (walls.RAY - 1) + 2 * max(walls.RADII))
        cell = blocks(cell, 4, noise.WINDOW) + max(*noise.RINGS, noise.LONE_WINDOW + 1)
        assert cell + 1 - start <= FAR


def test_the_gpu_gives_the_same_bits(gpu):
    import cupy

    xyz = landscape(90, 60, 40_000)
    np.testing.assert_array_equal(results(xyz, 0, cupy), results(xyz, 0))


@pytest.mark.parametrize("xyz", [[[3, 4, 5]], [[3, 4, 5]] * 9, [[x, 0, 8848] for x in range(30)]])
def test_a_point_or_a_row_is_ground(xyz):
    np.testing.assert_array_equal(results(xyz, 8), [[1, 0]] * len(xyz))


def test_planes_are_least_squares():
    """Against float64, with a raster long and high enough for the integer moments to wrap around."""
    xyz = np.array(
        [[x, y, 900_000 + 0.4 * x - 0.2 * y + np.sin(x * y)] for x in (0.2, 1.7, 2.4) for y in (0.9, 1.1, 2.6)]
    )
    cells = cells_of(np.r_[xyz + np.array([4096, 0, 0]), [[0, 0, 0]]], 8)
    planes = fit_planes(cells, cells.lowest < 2**30, levels=3)

    def weights(cell):
        """Along one axis, for each level."""
        spread, levels = np.eye(16)[8 + cell], []
        for level in range(3):
            spread = np.convolve(spread, [1, 2, 1], "same")
            levels.append(spread[9 >> level])
            spread = spread[::2] + spread[1::2]
        return np.array(levels)

    weight = [weights(int(x)) * weights(int(y)) @ [256**2, 256, 1] for x, y, _ in xyz]
    points = np.rint(xyz * 1000) - (1500, 1500, 0)
    mean, covariance = np.average(points, 0, weight), np.cov(points.T, aweights=weight, bias=True)
    damping = DAMPING + FAR_DAMPING * mean[:2] @ mean[:2]
    slope = np.linalg.solve(covariance[:2, :2] + damping * np.eye(2), covariance[:2, 2])
    scatter = np.sqrt(np.average(((points - mean) @ [*slope, -1]) ** 2, weights=weight))
    fitted = [raster[64 + 1, 64 + 4097] for raster in (planes.east, planes.north, planes.scatter)]
    assert fitted == pytest.approx([*slope, scatter], rel=1e-4)
    assert planes.z[64 + 1, 64 + 4097] == pytest.approx(mean[2] - slope @ mean[:2], rel=1e-7)


def measured(path):
    scene = bench.read_scene(path)
    return dict(zip(bench.MEASURES, bench.measure(bench.ours(scene), scene.classes), strict=True))


def test_the_isprs_samples(data):
    kappas = [measured(path)["kappa"] for path in sorted(data.glob("ground/*.laz"))]
    assert len(kappas) == 8 and min(kappas) > 80 and np.mean(kappas) > 89


@pytest.mark.parametrize(
    ("scene", "least"), [("cliff", 80), ("forest", 92), ("riverside", 92), ("urban_6tiles", 94), ("village_whole", 97)]
)
def test_the_ign_scenes(data, scene, least):
    assert measured(data / "scenes" / f"ign_{scene}")["dry IoU"] > least


def test_the_measures():
    found, classes = np.array([1, 1, 1, 0, 0, 0], bool), np.array([2, 2, 9, 2, 5, 5])
    assert bench.measure(found, classes) == pytest.approx([100 / 3, 50, 200 / 3, 200 / 3])


def test_the_benchmark(data, tmp_path):
    lines = list(bench.scores([data / "ground/samp21.laz", data / "scenes/ign_reunion", data / "ground/samp54.laz"]))
    assert [line.split()[0] for line in lines[-4:]] == ["samp21.laz", "ign_reunion", "samp54.laz", "mean"]
    assert "no ground class" in lines[-3]
    with pytest.raises(RequestError, match="not a LAS"):
        list(bench.scores([tmp_path]))
