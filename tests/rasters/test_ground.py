"""The ground filter gives the same bits on any tile and either engine, and keeps its scores."""

from dataclasses import replace

import numpy as np
import pytest

from lidar_dask.bench.scoring import ground as bench
from lidar_dask.rasters import choice, ground, rock
from lidar_dask.rasters.cells import BLOCK, CELL
from lidar_dask.rasters.ground import find_ground
from lidar_dask.rasters.outline import outliers, walls, wide_roofs
from lidar_dask.rasters.placing import MARGIN, whole_cloud
from lidar_dask.rasters.planes import DAMPING, FAR_DAMPING, fit_planes
from lidar_dask.spec.features import GROUND_FILTER_FAR as FAR
from lidar_dask.spec.features import GROUND_FILTER_MIDDLE as MIDDLE
from lidar_dask.spec.features import GROUND_FILTER_NEAR as NEAR


def landscape(width, length, count):
    """Hills, terraces, a crag, roofs of all sizes, trees, a lake and noise, far from the CRS's origin."""
    random = np.random.default_rng(5)
    x, y = random.uniform(0, width, count), random.uniform(0, length, count)
    z = 12 * np.sin(x / 31) * np.cos(y / 23) + 3 * np.floor((x + y) / 70) + random.normal(0, 0.03, count)
    z += (np.hypot(x - width / 2, y - 20) < 15) * (25 + 0.8 * y + 0.3 * np.sin(1.3 * x) + 0.3 * np.sin(1.7 * y))
    for left, side in zip(range(0, width, 75), (20, 66, 8, 40, 30), strict=False):
        roof = (abs(x - left) < side / 2) & (abs(y - length + 10) < side / 2)
        z[roof] = z[roof].max() + 4
    z += (random.random(count) < 0.6) * (np.sin(x / 9) > 0.5) * random.uniform(0, 20, count)
    z -= (random.random(count) < 0.0005) * random.uniform(0, 20, count)
    z += (random.random(count) < 0.0005) * random.uniform(30, 90, count)
    return (np.c_[x, y, z] + (651_003.3, 6_862_017.7, -5))[np.hypot(x - 30, y - 10) > 12].round(3)


def results(xyz, margin=MARGIN):
    found = find_ground(whole_cloud(xyz, margin=margin))
    columns = [found.is_ground, found.noise_side, found.height]
    assert [values.dtype for values in (*columns, found.surface)] == [bool, np.int8, np.float32, np.float32]
    return np.transpose(columns)


@pytest.fixture(scope="module")
def survey():
    xyz = landscape(340, 70, 150_000)
    return xyz, results(xyz)


def test_order_and_corner_change_nothing(survey):
    xyz, expected = survey
    order = np.random.default_rng(0).permutation(len(xyz))
    np.testing.assert_array_equal(results(xyz[order], 100), expected[order])


@pytest.mark.parametrize("centre", [20.5, 169.9, 320])
def test_a_tile_needs_only_its_halo(survey, centre):
    xyz, expected = survey
    beyond, cloud = abs(xyz[:, 0] - xyz[:, 0].min() - centre) - 15, whole_cloud(xyz)
    cells, blocks = cloud.near, replace(cloud.near, side=BLOCK)
    needed = beyond <= NEAR
    for rows, reach in (
        (cells.rows_at(cells.lowest), MIDDLE),
        (cells.rows_at(cells.highest), MIDDLE),
        (blocks.rows_at(blocks.lowest), FAR),
    ):
        needed[rows] |= beyond[rows] <= reach
    np.testing.assert_array_equal(results(xyz[needed])[beyond[needed] <= 0], expected[beyond <= 0])


def test_the_steps_add_up_to_the_reaches():
    """Few clouds carry an effect all the way, so this follows the farthest cell that each step reads."""

    def wider(cell, radius, side=BLOCK // CELL):
        return (cell // side + radius + 1) * side - 1

    def plane(cell, weights):
        for level in reversed(range(len(weights))):
            cell = wider(cell, 1, 2**level)
        return cell

    def outliers_of(cell):
        cell = wider(wider(cell, outliers.PEERS), outliers.PEERS, 4)  # strays and shafts
        cell = wider(cell, outliers.WIDE + outliers.PEERS)  # the firm surface
        return max(cell + outliers.PEERS, wider(cell, outliers.LID + 1))  # lone cells and lids

    for start in range(8):
        chosen = plane(wider(start, 1), ground.SURFACE_WEIGHTS)  # the thickness is measured from the surface
        allowed = plane(plane(chosen + choice.GROWTH, choice.GROWTH_WEIGHTS) + choice.CLUTTER, choice.BROAD_WEIGHTS)
        may_be_rock = chosen + rock.SPREAD
        floor = max(allowed + 2 * max(choice.RADII), may_be_rock + sum(rock.WINDOW) + 1)
        terrain = wider(allowed, 1 + walls.DECK_END + walls.RAY - 1 + 2 * max(walls.RADII))
        crags = wider(may_be_rock, rock.AROUND_CRAG + sum(rock.FACE_WINDOW) + rock.FOOT)
        core = wider(terrain, wide_roofs.SPREAD + sum(wide_roofs.WINDOW))
        top = max(wider(core, wide_roofs.RAY + 2), wider(core, 2 * wide_roofs.OPENING, 8))
        farthest = floor, outliers_of(max(terrain, crags, floor)), wider(top, 2 * 2 + 2 * 1)  # opened, and closed
        assert all(cell + 1 - start <= reach for cell, reach in zip(farthest, (NEAR, MIDDLE, FAR), strict=True)), (
            farthest
        )


def test_a_row_is_ground():
    np.testing.assert_array_equal(results([[x, 0, 8848] for x in range(30)]), [[1, 0, 0]] * 30)


@pytest.mark.parametrize(("count", "side"), [(1, 1), (9, 0)])
def test_a_lone_point_is_noise_and_no_lone_spot_is_ground(count, side):
    np.testing.assert_array_equal(results([[3, 4, 5]] * count), [[0, side, np.nan]] * count)


def test_planes_are_least_squares():
    """Against float64, with a raster long and high enough for the integer moments to wrap around."""
    xyz = np.array([[x, y, 8800 + 0.4 * x - 0.2 * y + np.sin(x * y)] for x in (0.2, 1.7, 2.4) for y in (0.9, 1.1, 2.6)])
    cells = whole_cloud(np.r_[xyz + np.array([4096, 0, 0]), [[0, 0, 0]]]).near
    planes = fit_planes(cells.samples(cells.lowest), cells.lowest < 2**30, (256**2, 256, 1))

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
    fitted = [raster[MARGIN + 1, MARGIN + 4097] for raster in (planes.east, planes.north, planes.scatter)]
    assert fitted == pytest.approx([*slope, scatter], rel=1e-4)
    assert planes.z[MARGIN + 1, MARGIN + 4097] == pytest.approx(mean[2] - slope @ mean[:2], rel=1e-7)


def measured(path):
    scene = bench.read_scene(path)
    return dict(zip(bench.MEASURES[1:], bench.measure(bench.ours(scene) == 2, scene.classes), strict=True))


def test_the_isprs_samples(data):
    kappas = [measured(path)["kappa"] for path in sorted(data.glob("ground/*.laz"))]
    assert len(kappas) == 8 and min(kappas) > 78 and np.mean(kappas) > 89


@pytest.mark.parametrize(
    ("scene", "least"), [("cliff", 80), ("forest", 92), ("riverside", 92), ("urban_6tiles", 94), ("village_whole", 97)]
)
def test_the_ign_scenes(data, scene, least):
    assert measured(data / "scenes" / f"ign_{scene}")["dry IoU"] > least
