"""Our LAZ decoder and encoder against laspy, lazrs and LASzip."""

import laspy
import numpy as np
import pytest

from lidar_dask.bench.octree import write_copc
from lidar_dask.compute.executor import Executor
from lidar_dask.engines.base import Demand
from lidar_dask.errors import TileError
from lidar_dask.formats.source import read_outline, read_source
from lidar_dask.machine.metrics import Meter
from lidar_dask.products.features import Features
from lidar_dask.spec.settings import Settings
from lidar_dask.spec.tags import EXTREME, MULTIPLE
from lidar_dask.tiles import pipeline
from lidar_dask.tiles.task import TileTask

from ..clouds import make_las, street, write_las
from ..conftest import DATA, HAS_GPU
from ..lasfiles import Raw, assert_new_layers_equal_lazrs, assert_nothing_lost, layers_of, rechunk

IGNORED_CLASSES = list(range(1, 256, 2))


def decode(path, device):
    options = {
        "features": "full",
        "ground_classes": "2,4,64",
        "ignore_classes": IGNORED_CLASSES,
        "ignore_withheld": True,
    }
    executor, source = Executor(Settings.of({"device": device, **options})), read_source(str(path))

    def work(session):
        points = executor.engine.codec_for(source).decode(
            session, source, slice(0, len(source.chunks)), executor.recipe
        )
        return session.to_host(points.xyz), session.to_host(points.tags)

    return executor.run(work, Meter(), Demand(1 << 26, 1 << 28))


def assert_decodes_like_laspy(path, device):
    xyz, tags = decode(path, device)
    records = Raw(path).records()
    assert np.array_equal(xyz, laspy.read(path).points.array[["X", "Y", "Z"]].tolist())
    assert np.array_equal(xyz, records[:, :12].copy().view("<i4"))
    ground, noise = (np.isin(records[:, 16], classes) for classes in ([2, 4, 64], [18, 66]))
    ignored = np.isin(records[:, 16], IGNORED_CLASSES) | (records[:, 15] & 4 != 0)
    multiple = MULTIPLE * (records[:, 14] >> 4 > 1)
    water = records[:, 16] == 40
    assert np.array_equal(
        tags, np.where(ignored, 2, ground + 4 * noise + 12 * water) | records[:, 15] & 0x30 | multiple
    )


def random_tile(path, seed):
    """Any format, channel pattern, size of step and chunking."""
    rng = np.random.default_rng(seed)
    count = int(rng.integers(2, 2500))
    steps = np.cumsum(
        rng.integers(-(2**31), 2**31, (count, 3)) >> rng.integers(rng.choice([0, 22]), 33, (count, 3)), axis=0
    )
    extra = [laspy.ExtraBytesParams("old", "3u1")] * (seed % 2)
    las = make_las(
        steps.astype(np.int32),
        rng.choice(rng.integers(0, 256, 1 + seed % 4 * 60), count),
        6 + seed % 3,
        seed=seed,
        extra=extra,
    )
    runs = np.cumsum(rng.random(count) < rng.choice([0, 0.01, 0.5, 1]))
    las.scanner_channel = rng.integers(0, 4, count + 1)[runs]
    if seed % 5 == 0:
        las.Z, las.withheld, las.synthetic = np.full(count, 7), np.zeros(count, bool), np.zeros(count, bool)
    las.write(path)
    if seed % 3 == 0:
        size = int(rng.integers(100, 900))
        return rechunk(path, [size] * (count // size) + [count % size] * bool(count % size), variable=False)
    cuts = np.sort(np.append(rng.integers(1, count, 3), [1, 1]))
    return rechunk(path, np.diff([0, *cuts, count]).tolist())


@pytest.mark.parametrize("seed", range(15))
def test_decodes_random_tiles(device, tmp_path, seed):
    assert_decodes_like_laspy(random_tile(tmp_path / "a.laz", seed), device)


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.slow
def test_encodes_like_lazrs(device, tmp_path, seed):
    """On bytes made to be hard: constant, skewed and random, with interleaved channels."""
    rng = np.random.default_rng(seed)
    count = 70_000 if seed == 0 else int(rng.integers(1, 3000))
    values = (rng.integers(0, 256, (count, 36)) * (rng.random((count, 36)) < np.linspace(0, 1, 36) ** 4)).astype(
        np.uint8
    )
    values[:, 1::3] = -np.cumsum(values[:, 1::3] == 0, axis=0)  # mostly the last symbol, which makes long carries
    las = make_las(np.zeros((count, 3)), extra=[laspy.ExtraBytesParams(f"c{i}", "u4") for i in range(9)])
    las.points.array.view(np.uint8).reshape(count, -1)[:, 30:] = values
    las.scanner_channel = channels = rng.integers(0, 4, count + 1)[
        np.cumsum(rng.random(count) < [0.001, 0, 0.3, 1][seed % 4])
    ]
    las.write(tmp_path / "a.laz")
    counts = [count] if seed % 2 == 0 or count < 3 else [1, count // 2, count - count // 2 - 1]
    chunks = Raw(rechunk(tmp_path / "a.laz", counts)).chunks()[1]

    executor = Executor(Settings.of({"device": device}))
    codec = executor.engine.codec_for(read_source(str(tmp_path / "a.laz")))

    def work(session):
        other_bits = rng.choice([0, 15, MULTIPLE, EXTREME, MULTIPLE | EXTREME], count)
        tags = session.upload((channels << 4 | other_bits).astype(np.uint8))
        first_rows, sizes, layers = codec.encode_layers(
            session, session.upload(values.view(np.float32)), tags, np.cumsum([0, *counts])
        )
        assert np.array_equal(first_rows, values[np.cumsum([0, *counts[:-1]])])
        return sizes, session.to_host(layers)

    sizes, layers = executor.run(work, Meter(), Demand(1 << 26, 1 << 26))
    expected = [layer for _, chunk in chunks for layer in layers_of(chunk, 66, 45)[9:]]
    assert sizes.ravel().tolist() == list(map(len, expected))
    assert layers.tobytes() == b"".join(expected)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.slow
def test_splices_random_tiles(run, device, tmp_path, seed):
    source = random_tile(tmp_path / "a.laz", seed)
    report = run(source, device=device, features="minimal")
    assert report.tiles[0]["encoder"] == f"{device} splice", report
    assert report.tiles[0]["decoder"] == ("gpu" if device == "gpu" else "host")
    assert_nothing_lost(source, report.outputs[0], 7)
    assert_new_layers_equal_lazrs(report.outputs[0], 7)


def _layered_samples():
    found = []
    for path in sorted(DATA.glob("**/*.laz")):
        try:
            outline = read_outline(str(path))
        except TileError:
            continue
        if outline.can_splice:
            found.append(pytest.param(path, outline.header.count, id=path.name))
    return found


@pytest.mark.parametrize(("path", "count"), _layered_samples())
@pytest.mark.slow
def test_real_files(run, device, path, count):
    if device == "gpu" and not HAS_GPU and count > 26_000:
        pytest.skip("too large to emulate quickly")
    assert_decodes_like_laspy(path, device)
    report = run(path, device=device, units="m")
    assert_new_layers_equal_lazrs(report.outputs[0])


def assert_same_queries(source, output):
    with laspy.CopcReader.open(source) as before, laspy.CopcReader.open(output) as after:
        low, high = before.header.mins, before.header.maxs
        boxes = [None, laspy.Bounds(low, (low + high) / 2), laspy.Bounds(low + (high - low) * 0.4, high)]
        for box, level in [(box, None) for box in boxes] + [(None, 0)]:
            old, new = (np.sort(r.query(box, level=level).array[["X", "Y", "Z", "gps_time"]]) for r in (before, after))
            assert len(old) or box is not None
            assert old.tolist() == new.tolist()
        assert "planarity" in after.header.point_format.dimension_names


def test_copc_stays_copc(run, device, tmp_path):
    write_copc(make_las(*street(3000)), tmp_path / "a.copc.laz", node_points=150)
    (output,) = run(tmp_path / "a.copc.laz", device=device).outputs
    assert output.name == "a.copc.laz"
    assert_nothing_lost(tmp_path / "a.copc.laz", output)
    assert_same_queries(tmp_path / "a.copc.laz", output)


@pytest.mark.parametrize(
    "name", ["simple_with_page", "test_data_77050_627755_LA93_IGN69_buildings", "autzen_test", "lone-star"]
)
@pytest.mark.slow
def test_real_copc_answers_the_same_queries(run, real_device, data, name):
    (source,) = data.glob(f"**/{name}.copc.laz")
    assert_same_queries(source, run(source, device=real_device).outputs[0])


@pytest.mark.parametrize("seed", range(4))
def test_damaged_chunks_fail_only_their_tile(device, tmp_path, seed):
    """Bit flips and shortened layers. On the emulator a guard page catches overruns; on a GPU, compute-sanitizer."""
    rng = np.random.default_rng(seed)
    path = rechunk(write_las(tmp_path / "a.laz", *street(900), seed=seed), [300] * 3, variable=False)
    raw, executor, failures = Raw(path), Executor(Settings.of({"device": device, "features": "normal_z"})), 0
    for trial in range(20):
        data = bytearray(raw.data)
        if trial % 4 == 0:
            size = raw.start + 8 + raw.length + 4 + 4 * int(rng.integers(0, 4))
            data[size : size + 4] = int(rng.integers(0, 60)).to_bytes(4, "little")
        elif trial % 4 == 1:
            at = int(rng.integers(raw.start + 80, len(data) - 300))
            data[at : at + 200] = bytes([rng.choice([0, 255])]) * 200
        else:
            for at in rng.integers(raw.start, len(data), 6):
                data[at] ^= 1 << rng.integers(8)
        (tmp_path / "b.laz").write_bytes(data)
        try:
            decode(tmp_path / "b.laz", device)
            pipeline.enrich(
                executor,
                Meter(),
                TileTask(
                    str(tmp_path / "b.laz"),
                    "b.laz",
                    str(tmp_path / "c.laz"),
                    "laz",
                    {},
                    Features(executor.settings).output,
                ),
                [],
            )
        except TileError as error:
            assert "damaged" in str(error)
            failures += 1
    assert failures >= 5
    assert not executor.engine.is_ruined()
    assert_decodes_like_laspy(path, device)


@pytest.mark.parametrize("suffix", ["las", "laz"])
@pytest.mark.parametrize("point_format", range(11))
def test_points_of_pulses_with_several_returns_are_tagged(point_format, suffix, device, tmp_path):
    rng = np.random.default_rng(point_format)
    las = make_las(rng.integers(0, 999, (60, 3), np.int32), point_format=point_format)
    las.number_of_returns, las.return_number = rng.integers(0, 16 if point_format > 5 else 8, (2, 60))
    las.write(tmp_path / f"a.{suffix}")
    _, tags = decode(tmp_path / f"a.{suffix}", device)
    assert np.array_equal(tags & MULTIPLE != 0, np.array(las.number_of_returns) > 1)
