"""`train --learner network`."""

import importlib.util
import os
import signal

import laspy
import numpy as np
import pytest

from lidar_dask import RequestError, classify_points, train
from lidar_dask.learning import pace
from lidar_dask.learning.classes import parse_classes
from lidar_dask.learning.network import squares
from lidar_dask.learning.network import train as network_training
from lidar_dask.learning.network.scans import Scan, allowed_classes, varied
from lidar_dask.spec.settings import Settings

from ..clouds import street
from ..models.networks import random_network, random_points, reference_scores
from ..processes import cli, started, until
from .conftest import write_street

pytestmark = pytest.mark.filterwarnings("ignore:.*No usable CRS")
needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
NETWORK = {"learner": "network", "device": "cpu"}


def street_scan(count=3000):
    steps, classes = street(count)
    return Scan(steps / 100, np.ones(count, np.uint8), np.where(classes == 5, 2, 1).astype(np.uint8), classes)


@pytest.fixture
def small_steps(monkeypatch):
    monkeypatch.setattr(network_training, "PATCHES", 2)
    monkeypatch.setattr(network_training, "MOST_COPIES", 3)


def test_a_partial_label_allows_several_classes():
    allowed = allowed_classes(parse_classes("1,2,5=1+3+4+5", partial=True))
    assert allowed[[0, 1, 2, 4, -1]].astype(int).tolist() == [[0, 0, 0], [1, 0, 1], [0, 1, 0], [0, 0, 1], [0, 0, 0]]


def test_varied_copies_keep_their_labels_and_leave_the_scan_alone():
    scan = street_scan()
    copies = [varied(scan, scan.density, np.random.default_rng(seed)) for seed in range(40)]
    assert np.array_equal(scan.xyz, street_scan().xyz)
    assert min(map(len, copies)) < len(scan) / 3 and max(map(len, copies)) > len(scan)
    assert {copy.number_of_returns.max() for copy in copies} == {1, 2}
    for copy in copies:
        assert np.median(copy.xyz[copy.classes == 5, 2]) - np.median(copy.xyz[copy.classes == 2, 2]) > 2


def test_a_long_fit_says_how_far_it_is(monkeypatch):
    said, clock = [], iter([0, 5, 20, 25, 80])
    monkeypatch.setattr(pace, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    progress = pace.Pace(said.append, "Fitting")
    for share in (0.1, 0.25, 0.3, 1):
        progress(share)
    assert said == ["Fitting.", "Fitting: 25% done, about 60.0 s left."]


@needs_torch
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"k": 10}, "own inputs.*`k`"),
        ({"per_class": 500}, "own inputs.*`per_class`"),
        ({"steps": 0}, "steps cannot be 0"),
        ({"classes": list(range(40))}, "at most 32 classes"),
        ({"from_model": "absent.model"}, "absent.model cannot be read"),
        ({"learner": "lightgbm", "from_model": "builtin"}, "are for a network"),
        ({"learner": "lightgbm", "classes": "1,5=1+5"}, "listed twice"),
    ],
)
def test_wrong_requests(tmp_path, options, words):
    with pytest.raises(RequestError, match=words):
        train(tmp_path, tmp_path / "m", **NETWORK | options)
    assert not list(tmp_path.iterdir())


def classes_from_builtin(counts, classes=None, said=None):
    points = np.zeros(256, int)
    points[list(counts)] = list(counts.values())
    chosen = classes and parse_classes(classes, partial=True)
    product = network_training.NetworkTraining(Settings(), 0, classes=chosen, model="m", start="builtin", steps=1)
    return product._classes(points, ([] if said is None else said).append)


@pytest.mark.parametrize(
    ("counts", "classes"),
    [
        ({0: 900}, None),
        ({1: 900}, None),
        ({0: 900}, "2,6"),
        ({0: 900, 2: 900}, "2,6"),
        ({2: 900, 6: 900}, "2=2+6,6=2+6"),
    ],
)
def test_labels_that_tell_no_classes_apart(counts, classes):
    with pytest.raises(RequestError, match=r"tell none of the classes .* apart: they have 900 of class"):
        classes_from_builtin(counts, classes)


def test_unclassified_points_do_not_undo_a_class_in_silence():
    said, ground_only, whole = [], {1: 400, 2: 600}, parse_classes("1,2,5=3+4+5,6")
    assert classes_from_builtin(ground_only, said=said) == parse_classes("1,2,5=1+3+4+5,6=1+6", partial=True)
    assert "no labels for 5 vegetation or 6 building" in said[0] and "40%" in said[0]
    assert classes_from_builtin(ground_only, "1,2,5=3+4+5,6", said) == whole
    assert classes_from_builtin({1: 30, 2: 600, 4: 400}, said=said) == whole and len(said) == 1


def test_without_pytorch(tmp_path, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(RequestError, match=r"needs PyTorch.*\[network\]"):
        train(tmp_path, tmp_path / "m", **NETWORK)


@needs_torch
@pytest.mark.slow
def test_the_network_that_is_fitted_is_the_one_that_classifies():
    """PyTorch's scores are those of the whole numbers, but for rounding, before and after a way there and back."""
    import torch

    from lidar_dask.learning.network.module import CENTRES, INPUTS, Batch, Module

    (inputs, cells), side = random_points(0, 600, 23, corner=(40, 40)), 104
    order = np.argsort(places := cells[:, 1] * side + cells[:, 0])
    inputs, cells, places = inputs[order], cells[order], torch.from_numpy(places[order])
    occupied, counts = places.unique(return_counts=True)
    floats = torch.from_numpy((inputs - CENTRES) * INPUTS.step)
    module = Module.of(random_network(), [2, None, 0])
    scores = module(Batch(floats, counts, occupied, (1, side, side), torch.arange(600), places)).detach().numpy()
    scores, expected = scores * 8 + 128, reference_scores(random_network(), inputs, cells)[:, [2, 0]]
    assert np.abs(scores[:, [0, 2]] - expected).mean() < expected.std() / 10 and (scores[:, 1] == 128).all()
    assert np.abs(scores - reference_scores(module.rounded(), inputs, cells)).mean() < expected.std() / 10


@needs_torch
@pytest.mark.slow
def test_a_batch_is_turned_as_a_whole():
    """Here each input that has a direction grows towards it, and a label is its point's first input."""
    import torch

    from lidar_dask.learning.network import patches

    inputs, cells = random_points(1, 5000, 100)
    inputs[:, patches.EASTWARD], inputs[:, patches.NORTHWARD] = 80 + cells[:, :1], 80 + cells[:, 1:]
    labels = inputs[:, 2].astype(np.int16)
    cut = patches.cut_patches(*map(torch.from_numpy, (inputs, cells, labels, cells[:, 0] < patches.SIDE)))
    assert [patch.area for patch in cut] == [72 * 72, 72 * 32]
    for seed in range(16):
        batch, asked_labels = patches.batch_of(cut, np.random.default_rng(seed))
        asked = batch.inputs[batch.asked].numpy()
        assert np.array_equal(np.rint(asked[:, 2] / patches.INPUTS.step + patches.CENTRES[2]), asked_labels)
        raster, row, column = np.unravel_index(batch.asked_cells.numpy(), batch.shape)
        for place, along in ((column, patches.EASTWARD), (row, patches.NORTHWARD)):
            offsets = asked[:, along] / patches.INPUTS.step - place[:, None]
            assert max(np.ptp(offsets[raster == number]) for number in (0, 1)) < 0.01


@needs_torch
@pytest.mark.slow
def test_a_network_learns_from_partial_labels(labelled, client, tmp_path, small_steps):
    """The second tile says only that its trees and buildings are one or the other."""
    las = laspy.read(labelled / "1.laz")
    las.classification = np.where(np.isin(las.classification, (5, 6)), 1, las.classification)
    las.write(tmp_path / "partial.laz")
    tiles, classes = [labelled / "0.laz", tmp_path / "partial.laz"], "2,5=1+5,6=1+6"
    model = train(tiles, tmp_path / "m", classes=classes, steps=80, client=client, **NETWORK)
    assert model.classes == {2: [2], 5: [1, 5], 6: [1, 6]} and model.scores["mean_iou"] > 85
    unseen = laspy.read(write_street(tmp_path / "unseen.laz", 7))
    returns = {name: unseen[name] for name in ("return_number", "number_of_returns")}
    given, labels = classify_points(unseen.xyz, model, returns, device="cpu")["classification"], unseen.classification
    assert min((given[labels == code] == code).mean() for code in (2, 5, 6)) > 0.9
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m", "partial.laz", "unseen.laz"]


@needs_torch
@pytest.mark.slow
def test_the_tiling_changes_no_model(client, tmp_path, small_steps, monkeypatch):
    """Here only some of the squares are taken, as in a large survey."""
    for name, value in {"MOST_POINTS": 2000, "SMALLEST_SIDE": 10, "LARGEST_SIDE": 10}.items():
        monkeypatch.setattr(squares, name, value)
    las, taken = laspy.read(write_street(tmp_path / "whole.laz")), []
    for name, rows in (("west", las.x < 700_013), ("east", las.x >= 700_013)):
        las[rows].write(tmp_path / f"{name}.laz")
    read = squares.read_squares
    monkeypatch.setattr(network_training, "read_squares", lambda paths: taken.append(read(paths)) or taken[-1])
    options = {"classes": "2,5,6", "steps": 2, "client": client, **NETWORK}
    one = train(tmp_path / "whole.laz", tmp_path / "one", **options)
    two = train([tmp_path / "east.laz", tmp_path / "west.laz"], tmp_path / "two", **options)
    assert one.path.read_bytes() == two.path.read_bytes()
    assert 1000 < sum(map(len, taken[0])) < 2800
    assert all(np.ptp(scan.xyz[:, :2], axis=0).max() < 10 for scan in taken[0])


@needs_torch
@pytest.mark.slow
def test_from_the_built_in_model(labelled, model, tmp_path):
    """One step cannot teach anything, so the scores are those of what it began with."""
    command = "train", labelled, "--learner", "network", "--steps", "1", "--model", tmp_path / "m", "--from"
    refused = cli(*command, model.path)
    assert refused.returncode == 2 and "has trees" in refused.text
    result = cli(*command, "builtin")
    assert result.returncode == 0 and "Fitting the network in 1 step" in result.text, result.text
    assert "Classes: 1 unclassified, 2 ground, 5 vegetation, 6 building" in result.text
    assert "Outputs are in" not in result.text  # the samples' folder is gone
    las = laspy.read(labelled / "0.laz")
    plain = {"device": "cpu", "noise": False, "vegetation_heights": False}
    given = [classify_points(las.xyz, each, las, **plain)["classification"] for each in (tmp_path / "m", "builtin")]
    assert (given[0] == given[1]).mean() > 0.95


@needs_torch
@pytest.mark.slow
def test_ctrl_c_during_the_fit(labelled, tmp_path):
    """The process must not exit while its fit is in PyTorch, or it aborts."""
    (folder := tmp_path / "models").mkdir()
    log, options = tmp_path / "log", ("--learner", "network", "--classes", "2,5,6", "--device", "cpu")
    with started("train", labelled / "0.laz", *options, "--model", folder / "m", log=log) as job:
        until(lambda: "% done" in log.read_text().partition("Fitting the network")[2], process=job)
        os.killpg(job.pid, signal.SIGINT)
        assert job.wait(120) == 130, log.read_text()
    assert "Stopped: interrupted" in log.read_text() and not list(folder.iterdir())
