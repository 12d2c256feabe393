"""A function that looks no further than its reach gives the merged cloud's result, however the cloud is cut."""

import laspy
import numpy as np
import pandas as pd
import pytest
from scipy.spatial import cKDTree

from lidar_dask import compute_features, map_tiles, read_tile

from ..clouds import make_las, street

REACH, OFFSET = 4.0, np.array([700_000, 6_600_000, 0])


def on_host(array):
    return array.get() if hasattr(array, "get") else array


def surroundings(xyz, intensity, features):
    """Each point's sums and extremes over all points within reach, in ways that no order of the points changes."""
    steps = np.rint((xyz - OFFSET) * 100)[:, :2]
    near = cKDTree(steps).query_ball_point(steps, REACH * 100)
    found = {"brightness": np.array([intensity[rows].sum(dtype=np.int64) for rows in near])}
    found["top"] = np.array([xyz[rows, 2].max() for rows in near])
    for name, values in features.items():
        bits = np.nan_to_num(values, nan=-1).view(np.uint32)
        found[f"sum_{name}"] = np.array([bits[rows].sum(dtype=np.uint32) for rows in near])
    return found


def look_around(tile):
    features = {name: on_host(tile[name]) for name in tile if name != "intensity"}
    return surroundings(on_host(tile.xyz), on_host(tile["intensity"]), features)


def tops(tile):
    xyz = on_host(tile.xyz)
    is_top = (surroundings(xyz, on_host(tile["intensity"]), {})["top"] == xyz[:, 2]) & on_host(tile.own)
    return pd.DataFrame(xyz[is_top], columns=list("xyz")) if is_top.any() else None


def random_tiling(folder, seed, buffer=0, count=1500, size=60):
    """Returns the merged cloud, and each tile's path with its rows. The tiles differ in their offsets."""
    rng, (steps, classes) = np.random.default_rng(seed), street(count, seed, size)
    intensity = (steps @ [3, 5, 7] % 60_000).astype(np.uint16)  # copies of a point have the same
    edges = [[-np.inf, *np.sort(rng.uniform(5, size - 5, cuts)) * 100, np.inf] for cuts in (2, 1)]
    folder.mkdir()
    tiles = {}
    for column, row in np.ndindex(3, 2):
        low, high = (np.array([edges[0][column + end], edges[1][row + end]]) for end in (0, 1))
        rows = rng.permutation(np.flatnonzero(((steps[:, :2] >= low - buffer) & (steps[:, :2] < high + buffer)).all(1)))
        shift = rng.integers(-50, 50, 3)
        las = make_las(steps[rows] - 100 * shift, classes[rows], offset=OFFSET + shift)
        las.intensity = intensity[rows]
        las.write(folder / f"{column}{row}.laz")
        tiles[folder / f"{column}{row}.laz"] = rows
    return (steps + 100 * OFFSET) / 100, intensity, classes, tiles


CUTS = {"tiles": {}, "buffered": {"buffered": True}, "huge": {"part_size": 150}}


def check_tiling(client, device, folder, seed, features, options, **scene):
    xyz, intensity, classes, tiles = random_tiling(folder / "in", seed, 300 * ("buffered" in options), **scene)
    options = options | {"reach": REACH, "fields": ["intensity"], "features": features, "device": device}
    report = map_tiles(look_around, folder / "in", folder / "out", client=client, **options).wait()
    assert report.ok, report
    whole = compute_features(xyz, classification=classes, features=features, device=device) if features else {}
    expected = surroundings(xyz, intensity, whole)
    for path, rows in tiles.items():
        las = laspy.read(folder / "out" / path.name)
        for name, values in expected.items():
            assert las[name].dtype == values.dtype and np.array_equal(las[name], values[rows]), (path.name, name)


@pytest.mark.slow
@pytest.mark.parametrize("cut", CUTS)
def test_values_are_the_merged_clouds(client, device, tmp_path, cut):
    features = ["planarity", "height_above_ground"]
    check_tiling(client, device, tmp_path, list(CUTS).index(cut), features, CUTS[cut])


@pytest.mark.slow
def test_a_cloud_that_does_not_fit_beside_the_function_is_computed_in_pieces(client, gpu, tmp_path):
    check_tiling(client, gpu, tmp_path, 8, ["planarity"], {"vram_limit": "60MB"})


@pytest.mark.parametrize("seed", [3, 4])
def test_values_without_features_are_the_merged_clouds(client, tmp_path, seed):
    check_tiling(client, "cpu", tmp_path, seed, [], CUTS["huge"] | CUTS["buffered"] if seed % 2 else {}, count=700)


@pytest.mark.slow
def test_the_halo_has_right_features_from_rasters_and_the_tin(client, real_device, tmp_path):
    check_tiling(client, real_device, tmp_path, 5, ["height_above_tin", "roof_score"], {}, count=6000, size=200)


@pytest.mark.parametrize("cut", CUTS)
def test_the_tables_are_the_merged_clouds(client, tmp_path, cut):
    xyz, intensity, _, _ = random_tiling(tmp_path / "in", 6, 300 * (cut == "buffered"), count=700)
    options = {"reach": REACH, "fields": "intensity", "device": "cpu", **CUTS[cut]}
    report = map_tiles(tops, tmp_path / "in", tmp_path / "out", client=client, **options).wait()
    assert report.ok and ("Drop the duplicates" in str(report)) == (cut == "buffered")
    table = pd.read_parquet(tmp_path / "out")
    expected = xyz[surroundings(xyz, intensity, {})["top"] == xyz[:, 2]]
    if cut == "buffered":
        table, expected = table.drop_duplicates(), np.unique(expected, axis=0)
    assert sorted(table.to_numpy().tolist()) == sorted(expected.tolist())


@pytest.mark.slow
def test_a_tile_read_here_has_the_points_within_reach_and_no_others(device, tmp_path):
    xyz, intensity, _, tiles = random_tiling(tmp_path / "in", 7)
    path, rows = next(iter(tiles.items()))
    options = {"fields": "intensity", "features": "planarity", "device": device}
    tile = read_tile(path, context=tmp_path / "in", reach=REACH, **options)
    own, given = on_host(tile.own), on_host(tile.xyz)
    assert tile.name == path.name and list(tile) == ["intensity", "planarity"] and given.dtype == np.float64
    assert np.array_equal(given[own], xyz[rows]) and np.array_equal(on_host(tile["intensity"])[own], intensity[rows])
    beyond = np.maximum(xyz[rows, :2].min(0) - xyz[:, :2], xyz[:, :2] - xyz[rows, :2].max(0)).max(1)
    assert sorted(given.tolist()) == sorted(xyz[beyond < REACH + 0.001].tolist())
