"""Real jobs in which a halo could go missing in silence."""

import numpy as np
import pytest

from ..clouds import make_las, street, write_las
from ..lasfiles import Raw, patch
from ..processes import contents, row_of_tiles

STEPS = street(300)[0]


def statuses(report):
    return " ".join(tile["status"] for tile in report.tiles)


@pytest.mark.parametrize(("name", "shift"), [("t01.laz", 500_000), ("t01.laz", -3000), ("other.laz", 3500)])
def test_an_unrelated_tile_does_not_stand_in_for_a_neighbour(run, tmp_path, name, shift):
    tiles = row_of_tiles(tmp_path / "north", 2, 300)
    run(tiles)
    before = contents(tmp_path / "out")
    report = run(tiles[0], context=write_las(tmp_path / "other" / name, STEPS + np.array([shift, 0, 0])))
    assert statuses(report) == "kept" and "made with t01.laz, which this job lacks" in str(report)
    assert contents(tmp_path / "out") == before


def test_scans_of_one_site_do_not_stand_in_for_each_other(run, tmp_path):
    steps = np.random.default_rng(0).integers(0, [1000, 1000, 100], (3, 500, 3))
    a, b, c = (write_las(tmp_path / f"{name}.laz", own) for name, own in zip("abc", steps, strict=True))
    run([a, b, c])
    write_las(b, steps[1], seed=1)
    assert run(b).tiles[0]["missing_neighbors"] == ["a.laz", "c.laz"]
    report = run([a, b])
    assert statuses(report) == "kept done" and report.tiles[1]["missing_neighbors"] == ["c.laz"]


def test_a_neighbour_that_was_split_in_two(run, tmp_path):
    tiles = row_of_tiles(tmp_path / "in", 2, 3000)
    steps = np.random.default_rng(0).integers([3000, 0, 0], [6000, 3000, 50], (3000, 3))
    run([tiles[0], write_las(tiles[1], steps)])
    parts = [write_las(tmp_path / f"part{i}.laz", steps[(steps[:, 0] < 4800) == i]) for i in (0, 1)]
    report = run([tiles[0], *parts])
    assert statuses(report) == "done done done" and not any(tile["missing_neighbors"] for tile in report.tiles)


def test_a_damaged_context_tile_without_a_place(run, tmp_path):
    tile, context = row_of_tiles(tmp_path / "in", 2, 300)
    whole = context.read_bytes()
    context.write_bytes(patch(context, 179, "<6d", *[0] * 6).read_bytes()[:-500])
    report = run(tile, context=context)
    assert statuses(report) == "done failed" and "was not needed" not in str(report)
    assert report.tiles[0]["missing_neighbors"] == Raw(report.outputs[0]).provenance()["missing"] == ["t01.laz"]
    assert run(tile).tiles[0]["missing_neighbors"] == ["t01.laz"]
    context.write_bytes(whole)
    assert Raw(run(tile, context=context).outputs[0]).provenance()["missing"] == []


def test_tiles_that_are_run_one_by_one_into_a_folder(run, tmp_path):
    tiles = row_of_tiles(tmp_path / "in", 3, 300)
    run(tiles[0])
    report = run(tiles[1])
    assert report.tiles[0]["missing_neighbors"] == ["t00.laz"] and "--context" in str(report)
    for _ in range(2):
        assert run(tiles[1], overwrite=True).tiles[0]["missing_neighbors"] == ["t00.laz"]
    assert statuses(run(tiles)) == "done done done"
    run(tiles, tmp_path / "fresh")
    assert contents(tmp_path / "out") == contents(tmp_path / "fresh")


def test_a_record_of_zeros_in_every_tile(run, device, tmp_path):
    def write(number, seed):
        steps = street(300, seed=seed)[0] + np.array([10_000_000 + 3000 * number, 10_000_000, 0])
        return write_las(tmp_path / f"{number}.laz", np.vstack([steps, [0, 0, 0]]), offset=(0, 0, 0))

    tiles = [write(number, number) for number in range(5)]
    report = run(tiles, device=device)
    assert [len(Raw(output).provenance()["neighbors"]) for output in report.outputs] == [1, 2, 2, 2, 1]
    assert str(report).count("stray point at (0, 0)") == 1 and "--buffered" not in str(report)
    write(0, 9)
    assert statuses(run(tiles, device=device)) == "done done kept kept kept"


def test_a_raw_tile_beside_a_classified_one(run, device, tmp_path):
    steps, classes = street(300)
    tiles = [
        write_las(tmp_path / "a.laz", steps, classes),
        write_las(tmp_path / "b.laz", steps + np.array([3000, 0, 0])),
    ]
    report = run(tiles, device=device, features="height_above_ground")
    assert [any("no ground of its own" in note for note in tile["notes"]) for tile in report.tiles] == [False, True]


@pytest.mark.parametrize(("name", "point_format"), [("a.laz", 6), ("a.laz", 1), ("a.las", 6)])
def test_withheld_points_and_noise_are_counted(run, device, tmp_path, name, point_format):
    las = make_las(*street(300), point_format=point_format)
    las.classification = np.where(np.arange(300) < 5, 7, np.where(np.arange(300) < 8, 18, 2))
    las.withheld = np.arange(300) >= 280
    las.write(tmp_path / name)
    options = {"features": "height_above_ground", "device": device}
    text = str(run(tmp_path / name, **options))
    assert "20 points withheld took part" in text and "--ignore-withheld" in text
    assert "8 points in a noise class took part" in text and "--ignore-classes 7,18,65,66" in text
    report = run(tmp_path / name, ignore_withheld=True, ignore_classes="7,18,65,66", overwrite=True, **options)
    assert "took part" not in str(report) and report.tiles[0]["noise_points"] == 0


def test_a_note_is_said_once_with_a_count(run, tmp_path):
    tiles = row_of_tiles(tmp_path / "in", 12, 100)
    run(tiles)
    lines = [line for line in str(run(tiles[::2])).splitlines() if "Kept" in line]
    assert len(lines) == 1 and "6 tiles (t00.laz, t02.laz, t04.laz and 3 more)" in lines[0]
