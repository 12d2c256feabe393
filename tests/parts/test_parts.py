"""A file that is cut into parts gives the bytes that it gives whole."""

import signal
from types import SimpleNamespace

import laspy
import numpy as np
import pytest

from lidar_dask import RequestError, classify, sample
from lidar_dask.bench.octree import write_copc
from lidar_dask.compute.executor import Executor
from lidar_dask.engines.base import Demand
from lidar_dask.formats import source, streamed
from lidar_dask.machine.metrics import Meter
from lidar_dask.parts import division, pipeline, stored
from lidar_dask.planning import location_cache
from lidar_dask.spec import settings
from lidar_dask.storage.atomic import partial_file
from lidar_dask.storage.local import LocalStore
from lidar_dask.tiles.reader import InputTile
from lidar_dask.tiles.stages import Batch

from ..clouds import make_las, street, write_las
from ..georeferenced import projected, wkt_of, write_tile
from ..lasfiles import rechunk
from ..processes import cli, contents, logged, meddling, row_of_tiles

POINTS, PART = 4000, 900
QUICK = {"features": "planarity,num_points_2m", "k": 8}


def in_flight_lines(count=POINTS, seed=0, size=150):
    """Three swaths that overlap, each flown from one end to the other."""
    steps, classes = street(count, seed, size)
    swath = np.digitize(
        steps[:, 1] + np.random.default_rng(seed).uniform(-20, 20, count) * size, [33 * size, 66 * size]
    )
    order = np.lexsort([steps[:, 0], swath])
    return steps[order], classes[order]


def write_huge(path, **options):
    write_las(path, *in_flight_lines(), **options)
    return rechunk(path, [250] * (POINTS // 250), variable=False) if path.suffix == ".laz" else path


def outputs(folder):
    return {
        path.name: path.read_bytes()
        for path in folder.iterdir()
        if path.name[0] != "_" and path.name != location_cache.FILE_NAME
    }


@pytest.fixture
def parts(monkeypatch):
    """For each part that is computed, its points, and those that it holds with its surroundings."""
    sizes = []

    def gather(*arguments, real=pipeline.gather):
        found = real(*arguments)
        sizes.append((len(found.rows), len(found.points)))
        return found

    monkeypatch.setattr(pipeline, "gather", gather)
    monkeypatch.setattr(stored, "INDEX_ROWS", 300)
    return sizes


@pytest.fixture
def compare(run, parts, tmp_path):
    """Runs tiles whole and in parts, and returns both reports."""

    def compare(paths, run=run, device="cpu", **options):
        whole = run(paths, tmp_path / "whole", device=device, **options)
        assert not parts
        cut = run(paths, tmp_path / "cut", device=device, part_size=PART, **options)
        assert whole.ok and cut.ok and len(parts) >= 3, cut.failed
        assert outputs(tmp_path / "cut") == outputs(tmp_path / "whole")
        return whole, cut

    return compare


@pytest.mark.parametrize(
    ("name", "point_format", "format"), [("a.laz", 6, "laz"), ("a.laz", 3, "laz"), ("a.las", 6, "parquet")]
)
def test_flight_lines(compare, parts, device, tmp_path, name, point_format, format):
    _, cut = compare(write_huge(tmp_path / name, point_format=point_format), device=device, format=format, **QUICK)
    own, held = np.transpose(parts)
    assert own.sum() == POINTS and own.max() <= PART and held.max() < POINTS / 2
    assert "computed in parts" in str(cut.tiles[0]["notes"]) and cut.tiles[0]["seconds"]["features"] > 0


def test_copc_stays_copc_and_its_parts_stay_small(compare, parts, tmp_path):
    write_copc(make_las(*street(POINTS, size=150)), tmp_path / "a.copc.laz", node_points=200)
    _, cut = compare(tmp_path / "a.copc.laz", **QUICK)
    assert max(held for _, held in parts) < POINTS / 2
    with laspy.CopcReader.open(cut.outputs[0]) as reader:
        assert len(reader.query()) == POINTS


@pytest.mark.parametrize("options", [{"ignore_withheld": True}, {"buffered": True}])
def test_with_neighbours_on_other_grids_and_all_features(compare, tmp_path, options):
    steps, classes = in_flight_lines()
    edge = steps[:, 0] > 14_000
    beside = np.concatenate([steps[edge], street(300, 1)[0] + [15_000, 0, 0]])
    write_huge(tmp_path / "in" / "huge.laz")
    write_las(tmp_path / "in" / "east.laz", beside * 10, np.append(classes[edge], [2] * 300), scale=0.001)
    whole, cut = compare(tmp_path / "in", features="full,height_above_terrain", **options)
    for key in ("withheld_points", "noise_points", "missing_neighbors"):
        assert [tile[key] for tile in cut.tiles] == [tile[key] for tile in whole.tiles]


def test_in_a_stretched_projection_with_a_stray_point(compare, tmp_path):
    local = np.concatenate([street(POINTS, size=150)[0] * 0.01, [[40_000, 0, 0]]])
    compare(write_tile(tmp_path / "a.las", projected(local, 3857, 10, 60), wkt_of(3857)), radius=9, features="density")


@pytest.mark.slow
def test_classes_and_samples(compare, client, tmp_path):
    def run(paths, output, **options):
        return classify(paths, output, client=client, **options).wait()

    write_las(tile := tmp_path / "a.laz", *in_flight_lines(size=600))
    whole, cut = compare(rechunk(tile, [500] * 8), run)
    assert cut.scores == whole.scores is not None
    options = {"per_class": 100, "folder": tmp_path, "client": client, "device": "cpu", **QUICK}
    assert sample(tile, part_size=PART, **options).table.equals(sample(tile, **options).table)


def test_the_file_is_never_read_at_once(run, tmp_path, monkeypatch):
    tile, sizes = write_huge(tmp_path / "in" / "huge.laz"), []
    write_las(tmp_path / "in" / "east.laz", street(300)[0] + [15_000, 0, 0])

    def read_exactly(file, offset, data, real=source.read_exactly):
        sizes.append(len(data) if file.size == tile.stat().st_size else 0)
        return real(file, offset, data)

    def joined(self, runs, real=streamed.FileBytes.joined):
        sizes.append(len(data := real(self, runs)) * (len(self) == tile.stat().st_size))
        return data

    monkeypatch.setattr(source, "read_exactly", read_exactly)
    monkeypatch.setattr(streamed.FileBytes, "joined", joined)
    monkeypatch.setattr(streamed, "digest_of", lambda size, read: "0" * 16)  # its blocks are larger than this file
    assert run(tmp_path / "in", part_size=PART, **QUICK).ok
    assert 0 < max(sizes) < tile.stat().st_size / 3


@pytest.mark.parametrize(("part_size", "passes"), [(None, 0), (PART, 1)])
def test_a_lone_file_is_located_only_to_be_divided(run, tmp_path, monkeypatch, part_size, passes):
    tile, located = write_huge(tmp_path / "a.laz"), []

    def decoded(self, session, chunks, xy_only=False, real=InputTile._decoded):
        points = real(self, session, chunks, xy_only)
        located.append(len(points) * xy_only)
        return points

    monkeypatch.setattr(settings, "HUGE_POINTS", 500)
    monkeypatch.setattr(InputTile, "_decoded", decoded)
    assert run(tile, part_size=part_size, **QUICK).ok and sum(located) == passes * POINTS
    assert run(tile, part_size=part_size, **QUICK).tiles[0]["status"] == "kept" and sum(located) == passes * POINTS


def test_rows_beyond_32_bits_find_their_places(device, tmp_path):
    rows, path = 2**32 + np.array([-70_000, -2, -1, 1, 4, 90_000]), str(tmp_path / "part")
    part = stored.StoredPart.of(path, len(rows), 2**32 + 100_000)

    def there_and_back(session):
        with partial_file(path) as file:
            for first in (0, 3):
                classes = session.upload(np.arange(first, first + 3, dtype=np.uint8) + np.uint8(10))
                part.write(session, file, Batch(slice(first, first + 3), classes=classes), rows[first : first + 3])
            session.wait()
        classes = session.xp.zeros(5, np.uint8)
        part.fill(session, slice(2**32 - 1, 2**32 + 4), {"classes": classes})
        return session.to_host(classes).tolist()

    executor = Executor(settings.Settings.of({"device": device}))
    assert executor.run(there_and_back, Meter(), Demand(1 << 24, 1 << 24)) == [12, 0, 13, 0, 0]


@pytest.mark.parametrize("limit", ["32MB", None])
def test_classes_on_a_gpu_with_little_memory_and_with_plenty(compare, client, gpu, tmp_path, limit):
    def run(paths, output, **options):
        return classify(paths, output, client=client, **options).wait()

    write_las(tile := tmp_path / "a.laz", *in_flight_lines(size=60))
    compare(rechunk(tile, [500] * 8), run, gpu, vram_limit=limit)


def test_the_part_size_does_not_change_what_is_kept(run, tmp_path):
    tile = write_huge(tmp_path / "a.laz")
    run(tile, part_size=PART, **QUICK)
    assert [run(tile, part_size=size, **QUICK).tiles[0]["status"] for size in (None, 2000)] == ["kept", "kept"]


def test_a_file_that_changes_fails_alone_and_leaves_nothing(run, tmp_path, monkeypatch):
    tile = write_huge(tmp_path / "in" / "huge.las")
    write_las(tmp_path / "in" / "far.laz", street(300)[0] + [900_000, 0, 0])

    def join_parts(*arguments, real=pipeline.join_parts):
        write_las(tile, *in_flight_lines(seed=1))
        return real(*arguments)

    monkeypatch.setattr(pipeline, "join_parts", join_parts)
    report = run(tmp_path / "in", part_size=PART, **QUICK)
    assert ["changed while the job ran" in own["error"] for own in report.failed] == [True]
    assert list(outputs(tmp_path / "out")) == ["far.laz"]


def test_the_parts_need_disk_space(run, tmp_path, monkeypatch):
    tile = write_huge(tmp_path / "a.laz")
    needed = run(tile, tmp_path / "whole", **QUICK).to_dict()["estimated_bytes"]
    monkeypatch.setattr(LocalStore, "free_bytes", lambda self, folder: needed + 1000)
    with pytest.raises(RequestError, match="a larger --part-size keeps huge files whole"):
        run(tile, part_size=PART, **QUICK)


@pytest.mark.slow
def test_a_dead_worker_costs_only_its_part(run, tmp_path):
    tile = write_huge(tmp_path / "a.laz")
    run(tile, tmp_path / "calm", **QUICK)
    code = f"""
if task == "compute_part":
    with open(here / "begun", "a") as file:
        file.write("x")
    if (here / "begun").stat().st_size >= 4 and not (here / "died").exists():
        (here / "died").touch()
        os.kill(os.getpid(), {signal.SIGKILL})
"""
    options = ["--features", QUICK["features"], "--k", "8", "--part-size", PART, "--workers", 2, "--tiles-in-flight", 1]
    result = cli(
        "submit", tile, "-o", tmp_path / "out", "--device", "cpu", *options, env=meddling(tmp_path / "m", code)
    )
    assert result.returncode == 0 and logged(tmp_path / "out", "worker_lost"), result.text
    assert contents(tmp_path / "out") == contents(tmp_path / "calm")
    assert 5 < (tmp_path / "m" / "begun").stat().st_size < 4 + 5, "the five parts should not all be computed again"
    assert list(outputs(tmp_path / "out")) == ["a.laz"]


@pytest.mark.parametrize("seed", range(30))
def test_every_point_lies_in_exactly_one_part(seed):
    random = np.random.default_rng(seed)
    points = random.integers(-(spread := 10 ** random.integers(0, 4, 2)), spread, (500, 2))
    points[: random.integers(500)] = points[0]
    box = np.concatenate([points.min(axis=0), points.max(axis=0)])
    boxes = np.array(division._split(box, points[::7], int(random.integers(1, 12)), np.ones(2)))
    inside = (points[:, None] >= boxes[:, :2]) & (points[:, None] <= boxes[:, 2:])
    assert (inside.all(axis=2).sum(axis=1) == 1).all()


@pytest.mark.parametrize(("host_memory", "is_cut"), [(1 << 36, False), (1 << 16, True)])
def test_by_default_a_huge_file_is_cut_only_if_that_gains(run, device, tmp_path, monkeypatch, host_memory, is_cut):
    tiles = row_of_tiles(tmp_path / "in", 2, 600)
    assert run(tiles, tmp_path / "small", device, **QUICK).ok
    monkeypatch.setattr(settings, "HUGE_POINTS", 500)
    monkeypatch.setattr(settings, "PART_POINTS", 300)
    monkeypatch.setattr(division, "host", SimpleNamespace(memory=lambda: host_memory))
    assert ("computed in parts" in str(run(tiles, device=device, **QUICK))) == is_cut
    assert contents(tmp_path / "out") == contents(tmp_path / "small")
