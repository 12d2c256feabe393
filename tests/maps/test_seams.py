"""However a cloud is cut into tiles, the mosaic is the merged cloud's raster, bit for bit."""

import laspy
import numpy as np
import pytest

from lidar_dask import compute_features

from ..clouds import columns_of
from . import reference
from .scenes import ALL_PRODUCTS, CORNER, assert_same_mosaics, cells_of, landscape, write_quarters, write_tile

PRODUCTS = ("dtm", "dsm", "chm", "ground_density", "class", "p50", "sd", "cover")
SIDE = 300.0


def rectangles(rng, xy):
    x, y = (np.digitize(axis, np.sort(rng.uniform(20, SIDE - 20, 2 - number))) for number, axis in enumerate(xy.T))
    return [(x == column) & (y == row) for column in range(3) for row in range(2)]


def corridor(rng, xy):
    """It bends, so the TIN spans ground that lies in no tile."""
    band = np.abs(xy[:, 1] - 150 - 110 * np.sin(xy[:, 0] / 35)) < 30
    return [band & (np.digitize(xy[:, 0], [70, 110, 200]) == piece) for piece in range(4)]


def flight_lines(rng, xy):
    across = xy @ [0.6, 0.8] + rng.uniform(-25, 25, len(xy))
    return [np.digitize(across, [130, 210, 290]) == line for line in range(4)]


def buffered(rng, xy):
    edges = rng.uniform(100, 200, 2)
    sides = [(axis < edge + 12, axis >= edge - 12) for axis, edge in zip(xy.T, edges, strict=True)]
    return [along & across for along in sides[0] for across in sides[1]]


def islands(rng, xy):
    return [np.hypot(*(xy - centre).T) < 42 for centre in ([50, 50], [150, 70], [90, 160], [230, 200])]


TILINGS = (rectangles, corridor, flight_lines, buffered, islands)


def check_tiling(make, folder, seed, device):
    rng, tiling = np.random.default_rng(seed), TILINGS[seed % len(TILINGS)]
    scene = landscape(seed, SIDE, 14_000, step=rng.choice([0.01, 0.5, 2.0]))  # the coarse ones are full of ties
    scene = tuple(array[np.unique(scene[0], axis=0, return_index=True)[1]] for array in scene)
    pieces = [piece for piece in tiling(rng, scene[0][:, :2] - CORNER[:2]) if piece.any()]
    for number, piece in enumerate(pieces):
        grid = {"scale": rng.choice([0.01, 0.001, 0.00025]), "offset": CORNER + rng.integers(-9999, 9999, 3) / 100}
        path, rows = folder / "tiles" / f"{number}.laz", rng.permutation(np.flatnonzero(piece))
        write_tile(path, scene, rows, point_format=int(rng.choice([1, 6])), **grid)
    options = {
        "products": PRODUCTS,
        "cell": rng.choice([1.0, 2.5, 7.0]),
        "max_gap": rng.choice([20.0, 90.0, 200.0]),
        "grid_origin": ("centres", (0, 0), (0.3, 1.7))[rng.integers(3)],
        "fill_holes": bool(rng.integers(2)),
    }
    merged = write_tile(folder / "merged.laz", scene, np.any(pieces, axis=0))
    assert make(merged, folder / "whole", **options).ok
    parts = {"part_size": 1500} if rng.random() < 0.3 else {}
    assert make(folder / "tiles", folder / "cut", device, buffered=tiling is buffered, **options, **parts).ok
    assert_same_mosaics(folder / "cut", folder / "whole", PRODUCTS)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_random_tilings(make, device, tmp_path, seed):
    check_tiling(make, tmp_path, seed + 5 * (device != "cpu"), device)


@pytest.mark.slow
def test_a_lake_across_dense_tiles_takes_only_its_shore_into_the_halo(make, device, tmp_path):
    xy = np.random.default_rng(0).uniform(0, [400, 160], (60_000, 2)).round(2)
    xy = xy[np.hypot(*(xy - [215, 80]).T) > 55]
    scene = np.column_stack([xy, xy[:, 0] % 7]).round(2) + CORNER, np.full(len(xy), 2), np.ones(len(xy), np.uint8)
    tiles = [write_tile(tmp_path / "in" / f"{east}.laz", scene, (xy[:, 0] > 200) == east) for east in (False, True)]
    report = make(tiles, device=device, products="dtm", cell=2)
    assert report.ok and all(tile["halo_points"] < 0.6 * len(xy) / 2 for tile in report.tiles)
    assert make(write_tile(tmp_path / "merged.laz", scene), tmp_path / "whole", products="dtm", cell=2).ok
    assert_same_mosaics(tmp_path / "maps", tmp_path / "whole", ["dtm"])
    assert len(cells_of(tmp_path / "maps" / "dtm.vrt")) > 0.99 * 200 * 80


def test_four_tiles(make, device, tmp_path):
    scene = landscape(3, count=4000)
    assert make(write_quarters(tmp_path / "in", scene), device=device, cell=2).ok
    assert make(write_tile(tmp_path / "merged.laz", scene), tmp_path / "whole", cell=2).ok
    assert_same_mosaics(tmp_path / "maps", tmp_path / "whole", ("dtm", "dsm", "chm"))


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"part_size": 2500}, {"vram_limit": "32MB", "cell": 0.25}])
def test_parts_of_a_huge_file_and_blocks_in_little_memory(make, gpu, tmp_path, options):
    tile, options = write_tile(tmp_path / "in.laz", landscape(4)), {"cell": 2, "products": ALL_PRODUCTS} | options
    report = make(tile, device=gpu, **options)
    assert report.ok and ("computed in parts" in str(report)) == ("part_size" in options)
    assert "Out of memory" not in str(report)
    assert make(tile, tmp_path / "whole", cell=options["cell"], products=ALL_PRODUCTS).ok
    assert_same_mosaics(tmp_path / "maps", tmp_path / "whole", ALL_PRODUCTS)
    assert not list((tmp_path / "maps").glob(".*partial"))


@pytest.mark.slow
def test_found_ground(make, real_device, tmp_path):
    xyz, classes, returns = landscape(5, count=30_000)
    raw, options = (xyz, np.ones_like(classes), returns), {"ground": "auto", "max_gap": 60, "products": "dtm,p95"}
    assert make(write_quarters(tmp_path / "in", raw), device=real_device, **options).ok
    assert make(write_tile(tmp_path / "merged.laz", raw), tmp_path / "whole", **options).ok
    assert_same_mosaics(tmp_path / "maps", tmp_path / "whole", ("dtm", "p95"))
    cells = cells_of(tmp_path / "maps" / "dtm.vrt")
    assert np.nanmedian(np.abs(cells[:, 2] - reference.tin(xyz[np.isin(classes, (2, 9))], cells[:, :2]))) < 0.3


@pytest.mark.parametrize("units", ["m", pytest.param("us-ft", marks=pytest.mark.slow)])
def test_height_above_tin(run, device, tmp_path, units):
    """In tiles and in an array, against SciPy."""
    xyz, classes, _ = scene = landscape(6, SIDE, 6000)
    options = {"features": "height_above_tin", "ignore_classes": 1, "units": units}
    whole = compute_features(xyz, classification=classes, **options, device="cpu")["height_above_tin"]
    metres = {"m": 1, "us-ft": 1200 / 3937}[units]
    expected = (xyz[:, 2] - reference.tin(xyz[classes == 2], xyz[:, :2], 200 / metres)) * metres
    expected = np.select([classes == 1, classes == 2], [np.nan, 0], expected)
    np.testing.assert_allclose(whole, expected, atol=4e-5)
    assert np.isfinite(whole[classes == 5]).mean() > 0.9
    east = xyz[:, 0] > CORNER[0] + 140
    for name, rows, offset in (("a", east, CORNER + 0.37), ("b", ~east, CORNER - 500)):
        write_tile(tmp_path / "in" / f"{name}.laz", scene, rows, offset=offset)
    assert run(tmp_path / "in", device=device, **options).ok
    for name, rows in (("a", east), ("b", ~east)):
        found = columns_of(tmp_path / "out" / f"{name}.laz", ["height_above_tin"])["height_above_tin"]
        np.testing.assert_array_equal(found, whole[rows])


def test_height_above_tin_at_core_points_and_with_a_far_stray(device):
    xyz, classes, _ = landscape(7, count=2000)
    at, options = np.add(xyz[::9], [0.1, 0.2, 3]), {"features": "height_above_tin", "device": device}
    with_stray = np.vstack([xyz, [0, 0, 0]]), np.append(classes, 2)
    found = compute_features(with_stray[0], classification=with_stray[1], at=np.vstack([at, [0, 0, 5]]), **options)
    expected = at[:, 2] - reference.tin(xyz[classes == 2], at[:, :2])
    np.testing.assert_allclose(found["height_above_tin"], [*expected, 5], atol=4e-5)


@pytest.mark.slow
def test_real_tiles(make, real_device, data, tmp_path):
    paths = sorted((data / "scenes" / "ign_urban_6tiles").iterdir())
    tiles = list(map(laspy.read, paths))
    xyz, classes, returns = (
        np.concatenate([np.asarray(getattr(las, name)) for las in tiles])
        for name in ("xyz", "classification", "return_number")
    )
    merged = write_tile(tmp_path / "merged.laz", (xyz, classes, returns), scale=0.01, offset=xyz[0].round())
    options = {"products": PRODUCTS, "cell": 0.5, "ignore_withheld": False}
    assert make(paths, device=real_device, **options).ok and make(merged, tmp_path / "whole", **options).ok
    assert_same_mosaics(tmp_path / "maps", tmp_path / "whole", PRODUCTS)
