"""The commands."""

import os
import pty
import re
import subprocess
from collections import Counter

import laspy
import matplotlib.image
import numpy as np
import pytest

from lidar_dask import Report
from lidar_dask.cli import main
from lidar_dask.cli.parser import build_parser
from lidar_dask.spec.features import FEATURES

from ..conftest import ENGINE
from ..lasfiles import patch
from ..processes import COMMAND, cli, row_of_tiles


@pytest.mark.slow
def test_the_demo(tmp_path):
    result = cli("demo", cwd=tmp_path)
    assert (
        result.returncode == 0
        and f"{ENGINE.upper()} engine" in result.text
        and "Dashboard: http://127.0.0.1:" in result.text
    )
    report = Report.load(tmp_path / "lidar-dask-demo" / "enriched")
    assert report.ok and set(report.table()["engine"]) == {ENGINE} and (report.table()["features"] > 0).all()
    las = laspy.read(report.outputs[0])
    building, tree = (np.median(las.sphericity[las.classification == kind]) for kind in (6, 5))
    assert building < 0.02 < 0.15 < tree and np.asarray(las.number_of_returns).max() > 2
    assert matplotlib.image.imread(tmp_path / "lidar-dask-demo" / "planarity.png").std() > 0.1
    classified = Report.load(tmp_path / "lidar-dask-demo" / "classified")
    assert classified.ok and classified.scores["mean_iou"] > 93  # the lowest grass is ground
    assert matplotlib.image.imread(tmp_path / "lidar-dask-demo" / "classes.png").std() > 0.1
    for picture in ("terrain.png", "canopy.png"):
        assert matplotlib.image.imread(tmp_path / "lidar-dask-demo" / picture).std() > 0.1


@pytest.mark.slow
def test_a_progress_bar_on_a_terminal(tmp_path):
    row_of_tiles(tmp_path / "in", 3, 60_000)
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(
        [*COMMAND, "submit", "in", "--device", "cpu"], cwd=tmp_path, stdout=theirs, env=environment
    ) as process:
        os.close(theirs)
        shown = b""
        while b"tiles done" not in shown:
            shown += os.read(ours, 65536)
    os.close(ours)
    assert process.returncode == 0 and "━".encode() in shown and b"/3 tiles" in shown


def test_a_dry_run(tmp_path, capsys):
    row_of_tiles(tmp_path / "in", 2, 1000)
    assert main(["submit", str(tmp_path / "in"), "--dry-run", "-o", str(tmp_path / "out"), "--k", "10,20"]) == 0
    text = capsys.readouterr().out
    assert text.startswith("2 to do, 0 up to date, 0 failing.\n2 tiles, 2,000 points, 32 columns. About")
    assert "planarity_k10" in text and "t01.laz" not in text and not (tmp_path / "out").exists()


def test_a_dry_run_foretells_the_job(run, tmp_path, capsys):
    tiles = row_of_tiles(tmp_path / "in", 12, 300)
    outputs = run(tiles[:-1]).outputs  # the last tile is new, which outdates its neighbour
    outputs[0].unlink()  # which outdates none
    tiles[2].touch()  # nor does this
    patch(tiles[4], 26, "4s", b"edit")  # which outdates it and both its neighbours
    tiles[7].write_bytes(tiles[7].read_bytes()[:-100])
    before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    assert main(["submit", str(tmp_path / "in"), "--dry-run", "-o", str(tmp_path / "out")]) == 1
    text = capsys.readouterr().out
    assert text.startswith("6 to do (4 of them out of date), 5 up to date, 1 failing.\n")
    assert "\nWill fail: t07.laz: The" in text and "\nNote on t04.laz: " in text and "Note on t06.laz, t08.laz" in text
    assert not re.search(r"t0[0129]\.laz", text), "these need no attention"
    assert before == {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    assert Counter(tile["status"] for tile in run(tiles).tiles) == {"done": 6, "kept": 5, "failed": 1}


def test_the_help_of_cluster_says_that_it_writes_its_file(capsys):
    with pytest.raises(SystemExit):
        main(["cluster", "--help"])
    text = " ".join(capsys.readouterr().out.split())
    assert "the file to write" in text and "a running cluster" not in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["submit", "nowhere.laz"], "names no LAS or LAZ file"),
        (["submit", "a.laz", "--k", "2"], "nearest is 3"),
        (["submit", "a.laz", "--raduis", "2"], "nearest is --radius"),
        (["submit", "a.laz", "--config", "none.yaml"], "cannot read the config file"),
        (["plot", "none.laz"], "no such file"),
        (["cluster"], "--cluster FILE"),
        (["status"], "output folder, or the cluster's file"),
        (["status", "nowhere"], "has no _log.jsonl or _report.json"),
    ],
)
def test_a_wrong_request_has_status_2(arguments, message, capsys):
    try:
        status = main(arguments)
    except SystemExit as exit:
        status = exit.code
    assert status == 2 and message in capsys.readouterr().err


@pytest.mark.parametrize("format", ["laz", "parquet"])
def test_plot(run, tmp_path, capsys, format):
    (output,) = run(row_of_tiles(tmp_path / "in", 1), format=format).outputs
    assert main(["plot", str(output), "--feature", "verticality", "-o", str(tmp_path / "a.png")]) == 0
    assert matplotlib.image.imread(tmp_path / "a.png").std() > 0.1
    assert (
        main(["plot", str(output), "--feature", "planarty"]) == 2 and "nearest is planarity" in capsys.readouterr().err
    )


def test_features(capsys):
    assert main(["features"]) == 0
    text = capsys.readouterr().out
    assert all(name in text for name in FEATURES) and "(λ2 - λ3) / λ1" in text


@pytest.mark.slow
def test_bench(tmp_path):
    row_of_tiles(tmp_path / "in", 2)
    result = cli("bench", tmp_path / "in", "--points", 20_000, "--block", 2, "--device", "cpu")
    assert result.returncode == 0 and "24,000 points" in result.text and "block of 4 tiles" in result.text, result.text


def test_bounds_may_be_negative():
    assert build_parser().parse_args(["submit", "in", "--bounds", "-5,-.5,5,9"]).bounds == "-5,-.5,5,9"


@pytest.mark.parametrize("command", [("submit", "--config"), ("classify", "--model"), ("train", "--model")])
def test_a_model_or_a_config_file_at_a_url_is_refused_without_its_token(command, capsys):
    assert main([*command, "http://127.0.0.1/file?token=secret", "tiles"]) == 2
    assert "must be a local file" in (message := capsys.readouterr().err) and "secret" not in message
