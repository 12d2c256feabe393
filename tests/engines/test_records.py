"""Whole records on the GPU, against lazrs and LASzip: decoded, packed, encoded, and split into columns."""

import laspy
import numpy as np
import pyarrow.parquet as pq
import pytest

from lidar_dask.compute.executor import Executor
from lidar_dask.engines.base import Demand
from lidar_dask.errors import TileError
from lidar_dask.formats import laz, parquet
from lidar_dask.formats.source import read_outline, read_source
from lidar_dask.machine.metrics import Meter
from lidar_dask.spec.settings import Settings

from ..clouds import make_las, street, write_las
from ..conftest import DATA, HAS_GPU
from ..lasfiles import Raw, assert_nothing_lost, lazrs_chunk, patch, rechunk, recompressed
from .test_peers import pdal

FORMATS = (0, 1, 2, 3, 6, 7, 8)


def with_codec(path, device, work):
    executor, source = Executor(Settings.of({"device": device})), read_source(str(path))
    codec = executor.engine.codec_for(source).record_codec(source)
    assert codec.name == "gpu"
    return executor.run(lambda session: work(session, codec, source), Meter(), Demand(1 << 26, 1 << 30))


def decoded(path, device):
    def work(session, codec, source):
        return session.to_host(codec.read(session, source, slice(0, len(source.chunks))))

    return with_codec(path, device, work)


def compressed(path, device, records):
    def work(session, codec, source):
        starts = laz.chunk_starts(len(records))
        sizes, data = codec.compress(session, session.upload(records), source.header.point_format, starts)
        return [chunk.tobytes() for chunk in np.split(session.to_host(data), np.cumsum(sizes)[:-1])]

    return with_codec(path, device, work)


def assert_codes_like_the_peers(path, device):
    raw = Raw(path)
    records = raw.records()
    assert np.array_equal(decoded(path, device), records)
    parts = np.split(records, range(laz.CHUNK_POINTS, len(records), laz.CHUNK_POINTS))
    assert compressed(path, device, records) == [lazrs_chunk(part, raw.format & 63) for part in parts]


def hard_times(rng, count):
    """Up to six interleaved sequences, with steps that repeat, multiply, reverse and leap."""
    sequence = rng.integers(0, rng.integers(1, 7), count + 1)[np.cumsum(rng.random(count) < 0.1)]
    multiples = rng.choice([0, 1, 1, 1, 1, 2, 9, 10, 499, 500, 900, -1, -9, -10, -40, 0.3, 1.5, 1e7], count)
    multiples = multiples[np.maximum.accumulate(np.arange(count) * (rng.random(count) < 0.4))]
    steps = (multiples * rng.choice([1, 1000, 2**22]) + rng.integers(-3, 4, count) * (multiples != 0)).astype(np.int64)
    times = np.array([0x41B0 << 48, 0x41B1 << 48, 1 << 20, 0x7FF8 << 48, -(1 << 62), 0x3FF0 << 48])[sequence]
    for number in range(6):
        times[sequence == number] += np.cumsum(steps[sequence == number])
    return times.view(np.float64)


def hard_tile(path, seed, count):
    """Each byte stays, creeps or leaps at a rate of its own, and some never change."""
    rng, point_format = np.random.default_rng(seed), FORMATS[seed % len(FORMATS)]
    steps = rng.integers(-(2**31), 2**31, (count, 3)) >> rng.integers(rng.choice([0, 22]), 33, (count, 3))
    extra = [laspy.ExtraBytesParams(f"old{i}", "3u1") for i in range((0, 1, 0, 12)[seed % 4])]
    las = make_las(np.cumsum(steps, axis=0).astype(np.int32), point_format=point_format, seed=seed, extra=extra)
    records = las.points.array.view(np.uint8).reshape(count, -1)
    for byte in range(12, records.shape[1]):
        changes = rng.random(count) < rng.choice([0, 0.01, 0.3, 1])
        records[:, byte] = np.cumsum(changes * rng.integers(-1, rng.choice([0, 2, 256]), count)) + rng.integers(256)
    names = set(las.point_format.dimension_names)
    if "gps_time" in names and seed % 5:
        las.gps_time = hard_times(rng, count)
    if "red" in names:
        grey = rng.random(count) < rng.choice([0, 0.5, 1])
        las.green, las.blue = (np.where(grey, las.red, band) for band in (las.green, las.blue))
    las.write(path)
    return rechunk(path, np.diff([0, 1, *np.sort(rng.integers(2, count, 2)), count]).tolist())


@pytest.mark.parametrize("seed", range(28 if HAS_GPU else 14))
def test_hard_tiles(gpu, tmp_path, monkeypatch, seed):
    count = 45_000 if HAS_GPU and seed % 4 == 3 else 400
    monkeypatch.setattr(laz, "CHUNK_POINTS", count - 1 if seed % 2 else count * 2 // 3)
    assert_codes_like_the_peers(hard_tile(tmp_path / "a.laz", seed, count), gpu)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(14))
def test_tiny_tiles_outside_the_pool(tmp_path, monkeypatch, seed):
    """For compute-sanitizer, which is slow over a long chunk and sees no overrun inside CuPy's pool."""
    import cupy

    monkeypatch.setattr(laz, "CHUNK_POINTS", 130)
    with cupy.cuda.using_allocator(None):
        assert_codes_like_the_peers(hard_tile(tmp_path / "a.laz", seed, 200), "gpu")


@pytest.mark.parametrize("point_format", [1, 6])
def test_noise_which_needs_more_room_for_models(gpu, tmp_path, point_format):
    las = make_las(np.zeros((900, 3)), point_format=point_format)
    records = las.points.array.view(np.uint8)
    records[:] = np.random.default_rng(0).integers(0, 256, records.shape)
    las.write(tmp_path / "a.laz")
    assert_codes_like_the_peers(tmp_path / "a.laz", gpu)


def test_the_sign_of_a_zero_time_is_kept(run, gpu, tmp_path):
    las = make_las(street(100)[0])
    las.gps_time = np.tile([0.0, -0.0], 50)
    las.write(tmp_path / "a.las")
    assert_nothing_lost(tmp_path / "a.las", run(tmp_path / "a.las", device=gpu, format="laz").outputs[0])


def _samples():
    found = []
    for path in sorted(DATA.glob("**/*.la[sz]")):
        try:
            outline = read_outline(str(path))
        except TileError:
            continue
        header, laszip = outline.header, outline.laszip
        if header.point_format in FORMATS and header.count and (laszip is None or laszip.is_standard):
            found.append(pytest.param(path, header.count, id=path.name))
    return found


@pytest.mark.parametrize(("path", "count"), _samples())
def test_real_files(gpu, path, count):
    if not HAS_GPU and count > 1200:
        pytest.skip("too large to emulate quickly")
    assert_codes_like_the_peers(path, gpu)


def _contents(output):
    if output.suffix == ".parquet":
        file = pq.ParquetFile(output)
        groups = [file.read_row_group(number) for number in range(file.num_row_groups)]
        return [[(name, group[name].to_numpy().tobytes()) for name in group.column_names] for group in groups]
    raw = Raw(output)
    return raw.chunks()[1] if output.suffix == ".laz" else raw.records().tobytes()


@pytest.mark.parametrize(
    ("name", "point_format", "format"),
    [
        ("a.laz", 1, "laz"),
        ("a.laz", 3, "las"),
        ("a.laz", 2, "parquet"),
        ("a.las", 0, "laz"),
        ("a.las", 8, "laz"),
        ("a.las", 7, "las"),
        ("a.laz", 8, "las"),
        ("a.laz", 6, "parquet"),
    ],
)
def test_outputs_depend_on_neither_engine_nor_batches(run, gpu, tmp_path, monkeypatch, name, point_format, format):
    """The input's chunks, the output's, the row groups and the batches all end at different rows."""
    monkeypatch.setattr(laz, "CHUNK_POINTS", 128)
    monkeypatch.setattr(parquet, "ROW_GROUP", 170)
    extra = [laspy.ExtraBytesParams(*own) for own in (("before", "u2"), ("normal_z", "f8"), ("after", "u1"))]
    source = write_las(tmp_path / name, *street(400), point_format, extra=extra * (point_format != 2))
    if name == "a.laz":
        rechunk(source, [30, 320, 50])
    options = {"format": format, "features": "normal_z,density", "ignore_withheld": True, "ignore_classes": 7}
    expected = _contents(run(source, tmp_path / "cpu", **options).outputs[0])
    for folder, limits in (("whole", {}), ("cut", {"chunk_size": 100, "batch_size": 1})):
        report = run(source, tmp_path / folder, device=gpu, **options, **limits)
        (tile,) = report.tiles
        assert (tile["decoder"], tile["encoder"]) == ("gpu", "host" if format == "parquet" else "gpu"), report
        assert tile["batches"] == (4 if limits else 1) and _contents(report.outputs[0]) == expected
    if format == "laz":
        assert all(ours == theirs for ours, theirs, _ in recompressed(report.outputs[0]))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "point_format", "format"),
    [("a.laz", 3, "laz"), ("a.las", 8, "laz"), ("a.laz", 7, "las"), ("a.laz", 6, "parquet")],
)
def test_under_a_memory_limit(run, tmp_path, monkeypatch, name, point_format, format):
    """At the lower limit the features are computed ahead and kept on the host. Short chunks keep this quick."""
    monkeypatch.setattr(laz, "CHUNK_POINTS", 4000)
    source = write_las(tmp_path / name, *street(400_000, size=250), point_format)
    if name == "a.laz":
        rechunk(source, [4000] * 100)
    whole = run(source, device="gpu", format=format)
    for limit in (130_000_000, 45_000_000):
        report = run(source, tmp_path / str(limit), device="gpu", format=format, vram_limit=limit)
        (tile,) = report.tiles
        assert tile["peak_bytes"] <= limit and tile["batches"] > 1 and "Out of memory" not in str(report), report
        assert _contents(report.outputs[0]) == _contents(whole.outputs[0])
    if format != "parquet":
        assert_nothing_lost(source, whole.outputs[0])


@pytest.mark.parametrize(("name", "point_format"), [("a.laz", 3), ("a.las", 7)])
def test_pdal_reads_new_chunks(run, gpu, tmp_path, name, point_format):
    source = write_las(tmp_path / name, *street(200), point_format)
    (output,) = run(source, device=gpu, format="laz", features="density").outputs
    ours, theirs = laspy.read(output), pdal(output, tmp_path / "pdal.las")
    for column, their_name in (("density", "Density"), ("intensity", "intensity"), ("blue", "blue"), ("X", "X")):
        np.testing.assert_array_equal(ours[column], theirs[their_name])


@pytest.mark.parametrize(("name", "point_format"), [("a.las", 5), ("a.las", 10), ("a.laz", 4)])
def test_waveforms_are_left_to_the_host(run, gpu, tmp_path, name, point_format):
    source = write_las(tmp_path / name, *street(200), point_format=point_format)
    report = run(source, device=gpu, format="laz", features="normal_z")
    assert report.tiles[0]["encoder"] == "host"
    assert_nothing_lost(source, report.outputs[0], 1)


def test_a_count_that_is_too_low(run, gpu, tmp_path):
    source = patch(write_las(tmp_path / "a.laz", *street(300), point_format=1), 107, "<I", 290)
    assert "goes on after its 290 points" in run(source, device=gpu).failed[0]["error"]


@pytest.mark.parametrize("point_format", [0, 3, 8])
def test_damaged_chunks_fail_only_their_tile(gpu, tmp_path, point_format):
    """On the emulator a guard page catches overruns; on a GPU, compute-sanitizer."""
    rng, extra = np.random.default_rng(point_format), [laspy.ExtraBytesParams("old", "u2")]
    path = write_las(tmp_path / "a.laz", *street(300), point_format, extra=extra)
    raw, trials, failures = Raw(rechunk(path, [150] * 2, variable=False)), 36 if HAS_GPU else 15, 0
    for trial in range(trials):
        data = bytearray(raw.data)
        at = int(rng.integers(raw.start + 110, len(data) - 400))
        if trial % 3 == 0:  # a chunk loses its end, and the table says so
            path.write_bytes(raw.data)
            data = rechunk(path, [150] * 2, variable=False, cut=int(rng.integers(1, 900))).read_bytes()
        elif trial % 3 == 1:
            data[at : at + 300] = bytes([rng.choice([0, 255])]) * 300
        else:
            data[at] ^= 1 << rng.integers(8)
        (tmp_path / "b.laz").write_bytes(data)
        try:
            decoded(tmp_path / "b.laz", gpu)
            assert trial % 3, "LAZ has no checksums, but a chunk that is cut short always shows"
        except TileError as error:
            assert "damaged" in str(error)
            failures += 1
    assert failures > trials // 2
    path.write_bytes(raw.data)
    assert np.array_equal(decoded(path, gpu), raw.records())
