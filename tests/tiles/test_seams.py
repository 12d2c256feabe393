"""Tiles give, bit for bit, the features of the whole cloud."""

import laspy
import numpy as np
import pytest

from lidar_dask import compute_features
from lidar_dask.tiles.footprints import borders

from ..clouds import columns_of, street, write_las
from ..lasfiles import Raw, patch, rechunk
from ..rasters.scenes import wide_roof
from ..reference import Reference, assert_close, assert_identical


def cut(folder, steps, classes, piece_of, **options):
    """Writes each piece shuffled, and returns the paths and each one's rows."""
    rng = np.random.default_rng(0)
    rows = [rng.permutation(np.flatnonzero(piece_of == piece)) for piece in np.unique(piece_of)]
    return [write_las(folder / f"{9 - i}.laz", steps[own], classes[own], **options) for i, own in enumerate(rows)], rows


def assert_tiles_equal(whole, paths, rows, folder):
    for path, own in zip(paths, rows, strict=True):
        assert_identical({name: values[own] for name, values in whole.items()}, columns_of(folder / path.name, whole))


@pytest.mark.parametrize("options", [{}, {"features": "full"}, {"radius": 4, "features": "full", "ignore_classes": 7}])
def test_uneven_pieces(run, device, tmp_path, options):
    steps, classes = street(2500, size=120)
    classes[(classes == 2) & (steps[:, 0] > 5000)] = 1  # so that the ground is up to 70 m away
    piece_of = np.digitize(steps[:, 0], [3000, 3060, 8800]) * 2 + (steps[:, 1] > 6100)
    paths, rows = cut(tmp_path / "in", steps, classes, piece_of)
    assert run(paths, device=device, **options).ok
    whole = compute_features(steps * 0.01, classification=classes, device=device, **options)
    assert_tiles_equal(whole, paths, rows, tmp_path / "out")


@pytest.mark.parametrize("scene", ["ign_urban_6tiles", "ign_village_4tiles"])
@pytest.mark.slow
def test_real_tiles(run, real_device, data, tmp_path, scene):
    paths = sorted((data / "scenes" / scene).iterdir())
    assert run(paths, device=real_device, features="full").ok
    tiles = [laspy.read(path) for path in paths]
    xyz, classes = (
        np.concatenate([np.asarray(getattr(las, name)) for las in tiles]) for name in ("xyz", "classification")
    )
    whole = compute_features(xyz, classification=classes, features="full", device=real_device)
    assert_tiles_equal(
        whole, paths, np.split(np.arange(len(xyz)), np.cumsum(list(map(len, tiles)))[:-1]), tmp_path / "out"
    )


def factory():
    """A roof 240 m wide among fields and trees, with noise, on a strip that is longer than the filter's reach."""
    scene = wide_roof(0.25, 240, 250, 7, 0.3)
    scene.put(scene.within(60, 300, x=-170) & scene.chance(0.6), scene.between(1, 20))
    scene.put(scene.chance(0.002), scene.between(-30, -3)).put(scene.chance(0.002), scene.between(50, 90))
    road = np.random.default_rng(0).uniform((180, 0, 0.9), (900, 30, 1), (4000, 3))
    steps = np.rint(np.vstack([np.c_[scene.x, scene.y, scene.z], road]) * 100).astype(np.int64)
    return steps[np.argsort(steps[:, 0] // 100, kind="stable")][: len(steps) // 2000 * 2000]


@pytest.mark.slow
@pytest.mark.parametrize("ground", ["auto", "classes"])
def test_a_wide_roof_across_tiles_and_parts(run, real_device, tmp_path, ground):
    """One tile is all roof, and only the farthest of the three reaches takes it to the opposite wall."""
    steps = factory()
    classes = np.where(steps[:, 2] < 100, 2, 1).astype(np.uint8)
    features = "is_ground,noise_side,height_above_surface,roof_share_9m,height_above_ground"
    options = {"features": features, "ground": ground, "device": real_device}
    whole = compute_features(steps / 100 + (700_000, 6_600_000, 0), classification=classes, **options)
    middle = (abs(steps[:, :2] - (-7031, 1017)) < 2500).all(axis=1)
    assert whole["is_ground"][middle].max() == 0 and np.median(whole["height_above_surface"][middle]) > 5
    assert set(np.unique(whole["noise_side"])) == {-1, 0, 1}

    piece_of = np.where(middle, 9, np.digitize(steps[:, 0], [-7031, 11_050, 60_001]))
    paths, rows = cut(tmp_path / "in", steps, classes, piece_of)
    assert run(paths, **options).ok
    assert_tiles_equal(whole, paths, rows, tmp_path / "out")

    huge = rechunk(write_las(tmp_path / "huge.laz", steps, classes), [2000] * (len(steps) // 2000), variable=False)
    report = run(huge, tmp_path / "parts", part_size=len(steps) // 4, **options)
    assert "computed in parts" in str(report.tiles[0]["notes"])
    assert_identical(whole, columns_of(report.outputs[0], whole))


def halves(folder, **options):
    steps, classes = street(1500)
    return steps, *cut(folder, steps, classes, steps[:, 0] > 1400, **options)


def test_context_gives_a_halo_and_gets_no_output(run, tmp_path):
    steps, paths, rows = halves(tmp_path / "in")
    report = run(paths[0], context=tmp_path / "in")
    assert [path.name for path in (tmp_path / "out").glob("*.laz")] == [paths[0].name] and len(report.tiles) == 1
    assert_tiles_equal(compute_features(steps * 0.01, device="cpu"), paths[:1], rows[:1], tmp_path / "out")


def test_no_halo(run, tmp_path):
    steps, paths, rows = halves(tmp_path / "in")
    run(paths, halo=False)
    alone = compute_features(steps[rows[1]] * 0.01, device="cpu")
    assert_identical(alone, columns_of(tmp_path / "out" / paths[1].name, alone))


def test_wrong_headers_and_strays(run, device, tmp_path):
    steps, classes = street(1500, size=200)
    piece_of = np.digitize(steps[:, 0], [5000, 12000])
    piece_of[np.argmax(steps[:, 0])] = 0  # deep inside a tile that it does not border
    steps[np.flatnonzero(piece_of == 1)[0]] += 10_000_000
    paths, rows = cut(tmp_path / "in", steps, classes, piece_of)
    for path in paths:
        patch(path, 179, "<4d", 1, 0, 1, 0)
    report = run(paths, device=device)
    assert_tiles_equal(compute_features(steps * 0.01, device=device), paths, rows, tmp_path / "out")
    assert "outside the header's bounds" in str(report)


@pytest.mark.parametrize(("factor", "shift"), [(1, 12_300), (10, 0), (4, 4_001)])
def test_other_scales_offsets_and_formats(run, device, tmp_path, factor, shift):
    steps, classes = street(1500)
    right = steps[:, 0] > 1400
    offset = np.array([700_000, 6_600_000, 0]) + shift * 0.01 / factor
    paths = [
        write_las(tmp_path / "a.laz", steps[~right], classes[~right]),
        write_las(tmp_path / "b.las", steps[right] * factor - shift, classes[right], 1, 0.01 / factor, offset),
    ]
    assert run(paths, device=device).ok
    rows = [np.flatnonzero(~right), np.flatnonzero(right)]
    assert_tiles_equal(compute_features(steps * 0.01, device=device), paths, rows, tmp_path / "out")
    assert np.array_equal(laspy.read(tmp_path / "out" / "b.las").X, steps[right, 0] * factor - shift)


def test_neighbours_on_no_common_grid(run, device, tmp_path):
    steps, classes = street(1200)
    right, scale = steps[:, 0] > 1400, np.array([0.0100003141, 0.00999871, 0.0123456789])
    paths = [
        write_las(tmp_path / "a.laz", steps[~right], classes[~right]),
        write_las(tmp_path / "b.laz", steps[right], classes[right], scale=scale),
    ]
    report = run(paths, device=device)
    reference = Reference(np.concatenate([steps[~right] * 0.01, steps[right] * scale]))
    points = np.argsort(-steps[~right, 0])[:60]
    assert_close(
        columns_of(report.outputs[0], report.to_dict()["columns"]), reference.features(points, full=False), points
    )


def test_only_tiles_of_one_crs_are_neighbours(run, tmp_path):
    import pyproj

    steps, classes = street(900)
    parts = np.array_split(np.argsort(steps[:, 0]), 3)
    esri = pyproj.CRS("EPSG:2154").to_wkt("WKT1_ESRI")
    paths = [
        write_las(tmp_path / name, steps[own], classes[own], point_format, crs=crs)
        for name, own, point_format, crs in zip(
            ("a.laz", "b.laz", "c.laz"), parts, (1, 6, 6), (2154, esri, 2975), strict=True
        )
    ]
    report = run(paths)
    assert [[other["name"] for other in Raw(path).provenance()["neighbors"]] for path in report.outputs] == [
        ["b.laz"],
        ["a.laz"],
        [],
    ]
    assert "another CRS" in str(report)


@pytest.mark.parametrize("seed", range(5))
def test_borders_against_all_pairs(seed):
    rng = np.random.default_rng(seed)
    corners = [rng.uniform(0, 1000, (rng.integers(0, 4), 2)) for _ in range(rng.integers(1, 90))]
    footprints = [np.hstack([own, own + rng.exponential(30, own.shape)]).tolist() for own in corners]
    expected = [
        [i, j]
        for i in range(len(footprints))
        for j in range(i + 1, len(footprints))
        if any(
            max(a[0] - b[2], b[0] - a[2], a[1] - b[3], b[1] - a[3]) <= 10 for a in footprints[i] for b in footprints[j]
        )
    ]
    assert borders(footprints, 10).tolist() == expected
