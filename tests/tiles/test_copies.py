"""Tiles that hold copies of each other's points, and tiles that only overlap."""

import pickle

import laspy
import numpy as np
import pytest

from lidar_dask import RequestError, compute_features
from lidar_dask.tiles import copies, pipeline

from ..clouds import columns_of, make_las, street, write_las
from ..reference import assert_identical

STEPS, CLASSES = street(2500, size=40)  # with true duplicates, which have to stay
STEPS[100:160, 0] = 2000  # on the line between the tiles
CLASSES[-50:] = CLASSES[:50]


def buffered(folder, width):
    """Four tiles that reach `width` centimetres into each other, and each one's rows."""
    rng, paths, rows = np.random.default_rng(0), [], []
    for i, j in np.ndindex(2, 2):
        inside = ((STEPS[:, :2] - 2000) * [2 * i - 1, 2 * j - 1] >= -width).all(axis=1)
        rows.append(rng.permutation(np.flatnonzero(inside)))
        shift = np.array([i, j, i]) * 137  # each has its own offset
        offset = np.array([700_000, 6_600_000, 0]) + shift * 0.01
        paths.append(write_las(folder / f"{i}{j}.laz", STEPS[rows[-1]] - shift, CLASSES[rows[-1]], offset=offset))
    return paths, rows


@pytest.mark.parametrize(("width", "features"), [(0, "standard"), (50, "full"), (1500, "standard")])
def test_each_point_counts_once(run, device, tmp_path, width, features):
    paths, rows = buffered(tmp_path, width)
    options = {"device": device, "features": features}
    for _ in range(2):  # also when the outputs are kept
        assert str(run(paths, **options)).count("run the job again with --buffered") == 1
    report = run(paths, buffered=True, **options)
    assert "--buffered" not in str(report)
    whole = compute_features(STEPS * 0.01, classification=CLASSES, **options)
    for output, own in zip(report.outputs, rows, strict=True):
        assert_identical({name: values[own] for name, values in whole.items()}, columns_of(output, whole))


@pytest.fixture
def notes(monkeypatch):
    """What is found of each tile's copies."""
    found = []

    def note_on_copies(*arguments, real=copies.note_on_copies):
        found.append(real(*arguments))
        return found[-1]

    monkeypatch.setattr(copies, "note_on_copies", note_on_copies)
    return found


@pytest.mark.parametrize("slant", [0, 1])
def test_points_on_a_shared_edge_are_counted_and_a_buffer_is_not(run, tmp_path, notes, slant):
    steps = np.random.default_rng(0).integers(0, [3000, 3000, 50], (600, 3))
    steps[:, 0] += steps[:, 0] - slant * steps[:, 1] == 1500 * (1 - slant)  # none is on the edge by chance
    steps[:12, 0] = steps[:12, 1] if slant else 1500
    across = steps[:, 0] - (steps[:, 1] if slant else 1500)
    for width, words in ((0, "share 12 points on their edges"), (200, "the features near them are wrong")):
        notes.clear()
        paths = [write_las(tmp_path / f"{width}_{side}.laz", steps[side * across <= width]) for side in (1, -1)]
        run(paths, tmp_path / f"out{width}", features="normal_z")
        assert len(notes) == 2 and all(words in note for note in notes)


def test_the_notes_on_edges_become_one():
    few, more = (copies.SHARED_EDGE.format(count) for count in ("1 point", "1,200 points"))
    merged = copies.with_one_edge_note({few: ["a", "d"], "Other": ["a"], more: ["b", "c"]})
    assert merged == {copies.SHARED_EDGE.format("about 1,201 points"): ["a", "d", "b", "c"], "Other": ["a"]}
    assert copies.with_one_edge_note({few: ["a"]}) == {few: ["a"]}


def test_copies_that_were_rounded_to_another_grid(run, tmp_path):
    xyz = np.random.default_rng(0).uniform(0, 30, (1500, 3))
    sides, offsets = (xyz[:, 0] < 18, xyz[:, 0] > 12), (np.zeros(3), np.array([0.0031, 0.0047, 0.0052]))
    paths = [
        write_las(tmp_path / f"{i}.laz", np.rint((xyz[own] - offset) * 100), offset=offset)
        for i, (own, offset) in enumerate(zip(sides, offsets, strict=True))
    ]
    assert "--buffered" in str(run(paths, radius=0.05, features="neighbor_count"))
    for output in run(paths, radius=0.05, features="neighbor_count", buffered=True).outputs:
        assert set(laspy.read(output)["neighbor_count"]) == {1}


def test_a_thin_buffer_along_a_slanting_edge(run, tmp_path):
    steps = np.random.default_rng(0).integers(0, [6000, 6000, 50], (20_000, 3))
    paths = [write_las(tmp_path / f"{i}.laz", steps[i * (steps[:, 0] - steps[:, 1]) < 15]) for i in (1, -1)]
    assert "--buffered" in str(run(paths, features="normal_z"))


def test_a_tile_that_is_given_twice_is_done_once(run, tmp_path):
    paths = [write_las(tmp_path / name, STEPS, np.arange(len(STEPS)) % 3 + 1) for name in ("a.laz", "b.laz")]
    options = {"buffered": True, "features": "height_above_ground"}
    assert "ground in one tile" not in str(run(paths, **options))
    assert [tile["status"] for tile in run(paths, **options).tiles] == ["kept", "kept"]


def test_the_option_alone_brings_no_seam(run, tmp_path):
    paths, _ = buffered(tmp_path, 50)
    run(paths)
    assert run(paths[0], buffered=True).tiles[0]["status"] == "kept"


def test_copies_in_a_vast_box(run, tmp_path):
    steps = np.vstack([STEPS[:300], [[-(2**31) + 9] * 3, [2**31 - 9] * 3]])
    report = run([write_las(tmp_path / f"{i}.laz", steps[i:]) for i in (0, 1)], buffered=True)
    whole = compute_features(STEPS[:300] * 0.01, device="cpu")
    assert_identical(whole, {name: own[:300] for name, own in columns_of(report.outputs[0], whole).items()})


def test_a_large_overlap_is_sampled(run, tmp_path, monkeypatch):
    monkeypatch.setattr(copies, "SAMPLE_POINTS", 50)
    assert "--buffered" in str(run(buffered(tmp_path, 1500)[0], features="normal_z"))


def test_flight_lines_that_overlap_get_no_advice(run, device, tmp_path):
    steps = STEPS[:-100].copy()
    steps[0] = steps[1]  # by chance
    paths = [write_las(tmp_path / f"{i}.laz", steps[i::2], crs=2154) for i in (0, 1)]
    assert "Note" not in str(run(paths, device=device)) + str(run(paths))


def test_copies_that_are_withheld_need_no_option(run, device, tmp_path):
    west = STEPS[:, 0] < 2000
    for name, core, whole in (("w", west, STEPS[:, 0] < 2300), ("e", ~west, STEPS[:, 0] > 1700)):
        las = make_las(STEPS[whole], crs=2154)
        las.withheld = ~core[whole]
        las.write(tmp_path / f"{name}.laz")
    assert "--buffered" not in str(run(tmp_path, device=device, ignore_withheld=True))
    assert "--buffered" in str(run(tmp_path, tmp_path / "other", device=device))


def test_a_context_tile_that_is_given_twice(run, tmp_path):
    west = STEPS[:, 0] < 2000
    tile = write_las(tmp_path / "a.laz", STEPS[west])
    context = [write_las(tmp_path / "survey" / name, STEPS[~west]) for name in ("b.laz", "b.las")]
    assert any("given twice" in note for note in run(tile, context=context).tiles[0]["notes"])
    whole = compute_features(STEPS * 0.01, device="cpu")
    (output,) = run(tile, context=context, buffered=True).outputs
    assert_identical({name: values[west] for name, values in whole.items()}, columns_of(output, whole))
    run(tile, tmp_path / "other", context=context)
    report = run(tile, tmp_path / "other", context=context[0])
    assert_identical(columns_of(output, whole), columns_of(report.outputs[0], whole))
    assert report.tiles[0]["missing_neighbors"] == []


def test_copies_that_disagree_on_the_ground(run, tmp_path):
    paths = [write_las(tmp_path / "a.laz", STEPS, CLASSES), write_las(tmp_path / "b.laz", STEPS[:500])]
    assert "ground in one tile and not in another" in str(run(paths, buffered=True, features="height_above_ground"))
    with pytest.raises(RequestError, match="--no-halo forbids"):
        run(paths, buffered=True, halo=False)


def test_scans_of_one_site_hold_each_point_once(run, tmp_path, monkeypatch):
    held, steps = [], street(8 * 1500)[0][:-240]

    def cut_strips(*arguments, real=pipeline.cut_strips):
        held.append(real(*arguments))
        return held[-1]

    monkeypatch.setattr(pipeline, "cut_strips", cut_strips)
    report = run([write_las(tmp_path / f"{i}.laz", steps[i::8]) for i in range(8)], features="minimal")
    assert len(pickle.dumps(held)) < 1.2 * 13 * len(steps)
    whole = compute_features(steps * 0.01, features="minimal", device="cpu")
    assert_identical({name: values[3::8] for name, values in whole.items()}, columns_of(report.outputs[3], whole))
