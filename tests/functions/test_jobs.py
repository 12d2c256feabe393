"""What a function may return, how its errors are told, when it runs again, and how it reaches the workers."""

import functools
import json
import os
import subprocess
import sys
import time

import laspy
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lidar_dask import RequestError, map_tiles, read_tile

from ..clouds import street, write_las
from ..lasfiles import Raw
from ..processes import cli, serving

TYPES = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float32", "float64")


def write_row(folder, count, suffix="laz", **options):
    """Tiles side by side, each 10 m wide."""
    steps, classes = street(200, size=10)
    paths = [folder / f"t{number:02}.{suffix}" for number in range(count)]
    return [write_las(path, steps + np.array([1000 * at, 0, 0]), classes, **options) for at, path in enumerate(paths)]


@pytest.fixture
def mapped(client, tmp_path):
    """Runs a function on the folder `in`, and returns the report."""

    def mapped(function, device="cpu", **options):
        return map_tiles(function, tmp_path / "in", tmp_path / "out", client=client, device=device, **options).wait()

    return mapped


def statuses(report):
    return [tile["status"] for tile in report.tiles]


def files_in(folder):
    return sorted(path.name for path in folder.iterdir() if path.suffix in (".laz", ".parquet", ".done"))


def of_every_type(tile):
    level = tile["intensity"] % 100
    found = {name: level.astype(name) for name in TYPES}
    found |= {"flag": level > 50, "half": level.astype("float16"), "listed": list(range(len(tile)))}
    return found | {"classification": level % 20}


@pytest.mark.slow
@pytest.mark.parametrize(("suffix", "point_format", "part_size"), [("laz", 6, None), ("laz", 3, 100), ("las", 7, None)])
def test_results_keep_their_types_and_nothing_is_lost(mapped, device, tmp_path, suffix, point_format, part_size):
    paths = write_row(tmp_path / "in", 2, suffix, point_format=point_format)
    report = mapped(of_every_type, device, fields="intensity", reach=1, part_size=part_size)
    assert report.ok and [path.name for path in report.outputs] == [path.name for path in paths]
    for path, output in zip(paths, report.outputs, strict=True):
        old, new = laspy.read(path), laspy.read(output)
        level = old.intensity % 100
        assert all(new[name].dtype == name and np.array_equal(new[name], level) for name in TYPES)
        assert np.array_equal(new["flag"], level > 50) and np.array_equal(new["half"], level)
        assert part_size or np.array_equal(new["listed"], np.arange(len(old)))
        old.classification = level % 20
        assert Raw(output).records()[:, : old.point_format.size].tobytes() == old.points.array.tobytes()


def test_classes_alone_add_no_dimension(mapped, device, tmp_path):
    write_row(tmp_path / "in", 1)
    las = laspy.read(mapped(lambda tile: {"classification": tile.xyz[:, 2] > 3}, device).outputs[0])
    assert np.array_equal(las.classification, las.Z > 300) and not list(las.point_format.extra_dimension_names)


def test_the_tile_has_its_crs_and_its_extra_dimensions(tmp_path):
    extra = [laspy.ExtraBytesParams("Amplitude", "uint16")]
    (path,) = write_row(tmp_path / "in", 1, crs="EPSG:2263", offset=(1_000_000, 200_000, 0), extra=extra)
    tile, las = read_tile(path, fields=["Amplitude"], device="cpu"), laspy.read(path)
    assert "Long Island" in tile.crs and tile.unit[0] == pytest.approx(0.3048006) and tile.xp is np
    assert np.allclose(tile.xyz, las.xyz, rtol=0, atol=1e-8) and np.array_equal(tile["Amplitude"], las["Amplitude"])


def by_name(tile):
    if tile.name == "t01.laz":
        return pd.DataFrame({"side": ["low", "low"], "z": [1.0, 3.0]}).groupby("side").mean()
    return {"t02.laz": pa.table({"count": [len(tile)]}), "t03.laz": {"z2": tile.xyz[:, 2]}}.get(tile.name)


def test_every_kind_of_answer_counts_as_done_and_is_kept(mapped, tmp_path):
    write_row(tmp_path / "in", 4)
    write_las(tmp_path / "in" / "t04.laz", np.empty((0, 3), int))
    first, names = mapped(by_name), ["_t00.done", "t01.parquet", "t02.parquet", "t03.laz", "_t04.done"]
    assert statuses(first) == ["done"] * 5 and files_in(tmp_path / "out") == sorted(names)
    assert pq.read_table(tmp_path / "out" / "t01.parquet").to_pylist() == [{"side": "low", "z": 2.0}]
    again = mapped(by_name)
    assert statuses(again) == ["kept"] * 5
    assert all([os.path.basename(tile["output"]) for tile in report.tiles] == names for report in (first, again))


def scaled_by(factor):
    def scaled(tile):
        return {"scaled": tile.xyz[:, 2] * factor[0]} if factor[0] else None

    return scaled


def test_a_changed_function_runs_again_unless_its_version_is_the_same(mapped, tmp_path):
    write_row(tmp_path / "in", 1)
    runs = [(1, {}), (1, {}), (2, {}), (2, {"reach": 1}), (2, {"version": 1}), (3, {"version": 1}), (3, {"version": 2})]
    reports = [mapped(scaled_by(np.array([factor])), **options) for factor, options in runs]
    assert [statuses(report)[0] for report in reports] == ["done", "kept", "done", "done", "done", "kept", "done"]
    assert "has changed, so it runs again on 1 tile" in str(reports[2])
    las = laspy.read(reports[-1].outputs[0])
    assert np.allclose(las["scaled"], 3 * las.xyz[:, 2])
    with pytest.raises(RequestError, match=r"other settings \(function\)"):
        mapped(by_name)
    assert mapped(scaled_by([0])).ok and files_in(tmp_path / "out") == ["_t00.done"]


def test_a_file_that_is_not_ours_is_never_replaced(mapped, tmp_path):
    write_row(tmp_path / "in", 1)
    (tmp_path / "out").mkdir()
    pq.write_table(pa.table({"mine": [1]}), tmp_path / "out" / "t00.parquet")
    with pytest.raises(RequestError, match=r"t00\.parquet was not made by"):
        mapped(by_name)
    assert mapped(by_name, overwrite=True).ok and files_in(tmp_path / "out") == ["_t00.done", "t00.parquet"]


def fails_once(tile):
    return {"ratio": [1 / (tile.name != "t01.laz")] * len(tile)}


def test_an_exception_fails_its_tile_alone_with_the_users_traceback(mapped, tmp_path):
    write_row(tmp_path / "in", 3)
    report = mapped(fails_once, reach=2)
    assert statuses(report) == ["done", "failed", "done"] and not any(t["missing_neighbors"] for t in report.tiles)
    assert report.failed[0]["error"].startswith("fails_once raised ZeroDivisionError at test_jobs.py:")
    events = map(json.loads, (tmp_path / "out" / "_log.jsonl").read_text().splitlines())
    (traceback,) = [event["traceback"] for event in events if event.get("traceback")]
    assert '1 / (tile.name != "t01.laz")' in traceback and traceback.count('File "') <= 2


@pytest.mark.slow
def test_a_function_that_always_fails_stops_the_job(mapped, tmp_path):
    write_row(tmp_path / "in", 60)
    report = mapped(lambda tile: sys.exit("no"))
    assert "failed on each of its first 8 tiles" in report.to_dict()["stopped"] and "pending" in statuses(report)
    report = mapped(lambda tile: None if tile.name < "t20" else 1 / 0)
    assert statuses(report) == ["done"] * 20 + ["failed"] * 40


WRONG = {
    "has the shape (3,), and the tile has 200 points": lambda tile: {"a": [1, 2, 3]},
    "has the shape (200, 3)": lambda tile: {"a": tile.xyz},
    "which LAS cannot hold": lambda tile: {"a": ["tree"] * len(tile)},
    "cannot be a dimension's name": lambda tile: {"tree id": tile.own},
    "has the name of a standard field": lambda tile: {"Intensity": tile.own},
    "has masked values": lambda tile: {"a": np.ma.array(tile.own, mask=tile.own)},
    "gave the class 40, and point format 3 holds 0 to 31": lambda tile: {"classification": tile.own * 40},
    "Give whole numbers": lambda tile: {"classification": tile.xyz[:, 2]},
    "returned a ndarray": lambda tile: tile.own,
    "table cannot be stored": lambda tile: pd.DataFrame({"a": [1, "b"]}),
    "planarity was not asked for": lambda tile: tile["planarity"],
}


@pytest.mark.parametrize("words", WRONG)
def test_a_wrong_result_is_explained(mapped, tmp_path, words):
    write_row(tmp_path / "in", 1, point_format=3)
    assert words in mapped(WRONG[words]).failed[0]["error"] and not files_in(tmp_path / "out")


def test_parts_of_a_huge_file_must_answer_alike(mapped, tmp_path):
    write_row(tmp_path / "in", 1)
    report = mapped(lambda tile: {f"a{int(tile.xyz[:, :2].sum())}": tile.own}, part_size=100)
    assert "results that differ" in report.failed[0]["error"] and not files_in(tmp_path / "out")


def test_a_wrong_request_is_refused(mapped, tmp_path):
    write_row(tmp_path / "in", 1)
    (tmp_path / "job.yaml").write_text("function: mine.py:score")
    for words, options in {
        "no field intensty. The nearest is intensity": {"fields": "intensty"},
        "reach cannot be -1": {"reach": -1},
        "memory cannot be 4": {"memory": 4},
        "Leave format out": {"format": "parquet"},
        "there is no option 'function'": {"config": tmp_path / "job.yaml"},
    }.items():
        with pytest.raises(RequestError, match=words):
            mapped(by_name, **options)
    with pytest.raises(RequestError, match="Give a function first"):
        mapped("mine.py:score")
    with open(tmp_path / "notes", "w") as file, pytest.raises(RequestError, match="cannot be sent to the workers"):
        mapped(lambda tile: file.write(tile.name))


def test_a_function_gets_the_memory_that_it_declares(mapped, gpu, tmp_path):
    def greedy(tile):
        tile.xp.empty(200_000_000, np.uint8)

    write_row(tmp_path / "in", 1)
    assert "Declare more `memory`" in mapped(greedy, gpu, memory="50MB").failed[0]["error"]
    assert mapped(greedy, gpu, memory="200MB").ok


@functools.cache
def slow_model(log):
    time.sleep(0.1)
    with open(log, "a") as file:
        file.write("loaded\n")


def test_a_model_is_loaded_once_by_each_worker_in_each_job(mapped, tmp_path):
    write_row(tmp_path / "in", 4)
    for version in (1, 2):
        assert mapped(lambda tile: slow_model(tmp_path / "log"), version=version).ok
        assert (tmp_path / "log").read_text() == "loaded\n" * version


SCRIPT = """
import functools, re
import numpy as np
from beside import offset

KINDS, PATTERN = {"a", "b", "c"}, re.compile("t")

class Model:
    def __init__(self):
        self.weights = np.arange(3.0)

    def __call__(self, xyz):
        return xyz[:, 2] * self.weights[2] + offset()

@functools.cache
def model():
    return Model()

def score(tile):
    assert "a" in KINDS and PATTERN.match(tile.name)
    return {"score": model()(tile.xyz)}
"""


@pytest.mark.slow
def test_a_digest_follows_the_code_and_not_the_process(tmp_path):
    def version(script, offset):
        (tmp_path / "beside.py").write_text(f"def offset():\n    return {offset}")
        show = "\nfrom lidar_dask.products.function_code import Code\nprint(Code.of(score, None).version)"
        (tmp_path / "mine.py").write_text(script + show)
        return subprocess.run([sys.executable, "-B", tmp_path / "mine.py"], check=True, capture_output=True).stdout

    first = version(SCRIPT, 1)
    assert first == version("# a comment, and a name that it does not use\nxyz = 1\n" + SCRIPT, 1)
    assert len({first, version(SCRIPT, 2), version(SCRIPT.replace("[2] +", "[1] +"), 1)}) == 3


@pytest.mark.slow
def test_the_command_runs_a_file_that_the_workers_cannot_import(tmp_path):
    write_row(tmp_path / "in", 2)
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "mine.py").write_text(SCRIPT)
    (tmp_path / "code" / "beside.py").write_text("def offset():\n    return 100")
    with serving(tmp_path) as cluster:
        arguments = "map", "code/mine.py:score", "in", "--reach", "2", "--cluster", cluster.file
        assert "2 to do" in cli(*arguments, "--dry-run", cwd=tmp_path).text
        assert "2 tiles done" in cli(*arguments, cwd=tmp_path).text
        assert "2 already up to date" in cli(*arguments, cwd=tmp_path).text
    las = laspy.read(tmp_path / "mapped" / "t01.laz")
    assert np.allclose(las["score"], 2 * las.xyz[:, 2] + 100)
