"""A job begins on what the headers claim, reads each tile as little as it can, and ends exact whatever they claim."""

import os
import struct
from collections import Counter

import numpy as np
import pytest

from lidar_dask.jobs import driver, ledger
from lidar_dask.tiles import pipeline

from ..clouds import street, write_las
from ..lasfiles import AT_BOUNDS, Raw, patch
from ..processes import logged, row_of_tiles, without_bounds


@pytest.fixture
def steps(monkeypatch):
    """Each step of a job with its tile's name, in the order in which they began."""
    begun = []

    def watch(step, real):
        def watched(executor, meter, what, *rest):
            begun.append((step, os.path.basename(getattr(what, "path", what))))
            return real(executor, meter, what, *rest)

        monkeypatch.setattr(pipeline, step, watched)

    for step in ("locate", "cut_strips", "enrich"):
        watch(step, getattr(pipeline, step))
    return begun


def records(report):
    return [Raw(output).records().tobytes() for output in report.outputs]


def test_outputs_appear_before_the_last_tile_is_read(run, tmp_path, steps):
    assert run(row_of_tiles(tmp_path / "in", 24, 30)).ok
    assert Counter(step for step, _ in steps) == {"cut_strips": 24, "enrich": 24}
    assert steps.index(("enrich", "t00.laz")) < steps.index(("cut_strips", "t23.laz"))


@pytest.mark.parametrize("options", [{}, {"ground": "auto", "features": "height_above_terrain"}])
def test_the_gpu_decodes_a_tile_once(run, tmp_path, gpu, monkeypatch, options):
    from lidar_dask.engines.gpu import device
    from lidar_dask.engines.gpu.coding import decoding

    decoded, tiles = Counter(), row_of_tiles(tmp_path / "in", 3, 300)

    def decode_points(session, source, *rest, real=decoding.decode_points):
        decoded[source.digest] += 1
        return real(session, source, *rest)

    monkeypatch.setattr(decoding, "decode_points", decode_points)
    device.device(0).tile_cache.drop()
    cached = records(run(tiles, device=gpu, **options))
    assert list(decoded.values()) == [1, 1, 1] and not device.device(0).budget._lent
    monkeypatch.setattr(device.device(0).tile_cache, "has_room", lambda *arguments: False)
    assert records(run(without_bounds(tiles), tmp_path / "again", device=gpu, **options)) == cached
    assert sum(decoded.values()) == 3 + 3 * 3


@pytest.mark.parametrize(("short_by", "cuts"), [(0.5, 1), (12, 2)])
def test_a_header_that_claims_too_little(run, tmp_path, steps, short_by, cuts):
    tiles = row_of_tiles(tmp_path / "in", 3, 300)
    expected = records(run(tiles, tmp_path / "sound"))
    highest, lowest = struct.unpack_from("<2d", tiles[1].read_bytes(), AT_BOUNDS)
    is_west = Raw(tiles[1]).records()[0, :4].view("<i4")[0] < 4500  # the first point, which planning looks at
    patch(tiles[1], AT_BOUNDS, "<2d", highest - short_by * is_west, lowest + short_by * (not is_west))
    steps.clear()
    assert records(run(tiles)) == expected
    assert Counter(steps)["cut_strips", "t00.laz"] == cuts and ("locate", "t01.laz") not in steps


def test_a_stray_point_in_a_tile_that_is_already_done(run, tmp_path):
    tiles = row_of_tiles(tmp_path / "in", 16, 300)
    bounds = struct.unpack_from("<6d", tiles[-1].read_bytes(), AT_BOUNDS)
    own = street(300, seed=15)[0] + np.array([45_000, 0, 0])
    write_las(tiles[-1], np.vstack([own, street(300, seed=0)[0][:1] + 1]))
    expected = records(run(tiles, tmp_path / "sound"))
    patch(tiles[-1], AT_BOUNDS, "<6d", *bounds)
    assert records(run(tiles)) == expected
    assert [entry["tile"] for entry in logged(tmp_path / "out", "tile_reopened")] == ["t00.laz", "t01.laz"]


def test_tiles_that_claim_one_area_are_located_first(run, tmp_path, steps):
    line = np.arange(300)[:, None] * [30, 30, 0]
    lines = [write_las(tmp_path / "in" / f"{n}.laz", line + np.array([500 * n, 0, 0])) for n in range(3)]
    beside = write_las(tmp_path / "in" / "3.laz", line + np.array([9_900, 0, 0]))
    assert run([*lines, beside]).ok
    assert sorted(name for step, name in steps if step == "locate") == ["0.laz", "1.laz", "2.laz"]


def test_cached_tiles_take_only_spare_memory_and_give_it_back(gpu, monkeypatch):
    from lidar_dask.engines.base import Points
    from lidar_dask.engines.gpu import tile_cache
    from lidar_dask.engines.gpu.memory import Budget

    tiles, points = tile_cache.TileCache(), Points(np.zeros((100, 3), np.int32), np.zeros(100, np.uint8))
    budget = Budget(lambda: 23_000, tiles.drop)  # two tiles in flight need 20,000, and a cached one takes 1,300
    with budget.reserve(1, 1, 2):
        assert [tiles.add(key, points, [budget], 2) for key in "abc"] == [True, True, False]
    with budget.reserve(1, 23_000, 1) as granted:
        assert granted.size == 23_000 - 2 * 1300
    with budget.reserve(22_000, 23_000, 1) as granted:
        assert granted.size == 23_000 and tiles.remove("a")[0] is None
    assert [tiles.add(key, points, [budget], 2) for key in "abc"] == [True, True, False]
    monkeypatch.setattr(tile_cache, "FORGOTTEN_SECONDS", 0)
    assert tiles.add("c", points, [budget], 2) and tiles.remove("b")[0] is None


def test_points_just_out_of_reach_do_not_change_the_grid(run, tmp_path):
    """Strips that are cut on a guess are wider than needed, and this neighbour shares no decimal grid."""
    own = np.vstack([street(300)[0].clip(0, 3000), [[0, 0, 0], [3000, 3000, 0]]])
    around_the_corner = np.array([[3010, 3250, 0], [3250, 3010, 0], [3250, 3250, 0]])
    tiles = [
        write_las(tmp_path / "in" / "a.laz", own),
        write_las(tmp_path / "in" / "b.laz", around_the_corner, offset=(700_000 + 1 / 300, 6_600_000, 1 / 700)),
    ]
    guessed = records(run(tiles, radius=2))
    assert guessed == records(run(without_bounds(tiles), tmp_path / "located", radius=2))


def test_copies_just_out_of_reach_are_not_counted(run, tmp_path):
    own = np.array([[0, 0, 0], [3000, 3000, 0]])
    shared = np.array([[3230, 1500, 0], [3260, 1530, 0], [3290, 1560, 0]])
    parts = [own, np.vstack([shared, [[3010, 0, 0]]]), np.vstack([shared, [[3010, 3000, 0]]])]
    tiles = [write_las(tmp_path / "in" / f"{n}.laz", part) for n, part in enumerate(parts)]
    assert Raw(run(tiles, radius=2).outputs[0]).provenance()["copies"] == "none"


@pytest.mark.parametrize("at_once", [False, True])
def test_a_stop_after_the_last_tile_is_forgotten(run, tmp_path, monkeypatch, at_once):
    def record_output(self, *arguments, real=ledger.Ledger._record_output):
        real(self, *arguments)
        if not self.state.has_pending_tiles:
            drivers[0].stop("interrupted.", at_once)

    def start(self, *arguments, real=driver.Driver.start, **options):
        drivers.append(self)
        real(self, *arguments, **options)

    drivers = []
    monkeypatch.setattr(driver.Driver, "start", start)
    monkeypatch.setattr(ledger.Ledger, "_record_output", record_output)
    report = run(row_of_tiles(tmp_path / "in", 2, 30))
    assert report.ok and not report.to_dict()["notes"]


def test_a_tile_that_is_redone_loses_the_notes_on_its_first_output(run, tmp_path):
    tiles = row_of_tiles(tmp_path / "in", 10, 30)
    write_las(tiles[0], np.array([[0, 0, 0], [100, 100, 0]]))
    bounds = struct.unpack_from("<6d", tiles[-1].read_bytes(), AT_BOUNDS)
    write_las(tiles[-1], np.vstack([street(30, seed=9)[0] + np.array([27_000, 0, 0]), [[0, 100, 0], [100, 0, 50]]]))
    patch(tiles[-1], AT_BOUNDS, "<6d", *bounds)
    notes = run(tiles, radius=2).tiles[0]["notes"]
    assert logged(tmp_path / "out", "tile_reopened") and not [note for note in notes if "NaN" in note]
