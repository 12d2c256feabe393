"""`train`, `sample`, and models that people bring."""

import datetime
import importlib.machinery
import os
import signal
import sys
import threading
import types

import laspy
import numpy as np
import pytest

from lidar_dask import ClusterError, Model, RequestError, classify_points, compute_features, sample, train
from lidar_dask.cluster import scheduler_plugin
from lidar_dask.learning import fit
from lidar_dask.learning.classes import common_classes, parse_classes
from lidar_dask.learning.holdout import hold_out
from lidar_dask.models.file import pack_model, unpack_model
from lidar_dask.reporting.scores import Scores
from lidar_dask.spec.classes import Class

from ..clouds import street, write_las
from ..processes import cli, meddling, started, until
from .conftest import SMALL, write_street

pytestmark = pytest.mark.filterwarnings("ignore:.*No usable CRS")


@pytest.mark.parametrize(
    "given", ["2,5=3+4+5,6", " 6; 5 = 5 + 3+4, 2,", [2, "5=3+4+5", 6], {2: 2, 5: [3, 4, 5], 6: (6,)}]
)
def test_classes_as_people_write_them(given):
    assert parse_classes(given) == (Class(2, (2,)), Class(5, (3, 4, 5)), Class(6, (6,)))


@pytest.mark.parametrize(
    ("given", "words"),
    [("2", "two or more"), ("2,5=2+5", "2 is listed twice"), ("2,300", "0 to 255"), ("ground,6", "merge some as")],
)
def test_wrong_classes(given, words):
    with pytest.raises(RequestError, match=words):
        parse_classes(given)


def test_common_classes():
    def chosen(points):
        return [own.code for own in common_classes(np.bincount(list(points), list(points.values()), 256))]

    assert chosen({0: 9e3, 1: 9e3, 2: 5e4, 5: 3e4, 6: 900, 7: 4e3, 17: 90}) == [2, 5, 6]
    assert chosen({1: 9e3, 2: 5e4}) == [1, 2]
    with pytest.raises(RequestError, match=r"too few labels.*9,000 of class 1"):
        chosen({1: 9e3})


@pytest.mark.parametrize("tile_count", [1, 10])
def test_whole_tiles_or_squares_are_held_out(tile_count):
    rng = np.random.default_rng(0)
    xy, labels = rng.uniform(0, 500, (5000, 2)), rng.integers(0, 2, 5000)
    labels[(xy < 40).all(axis=1)] = 2  # in one place, which must be left to learn from
    tiles = (xy[:, 0] * tile_count // 500).astype(int)
    held, words = hold_out(tiles, xy, labels, 0)
    groups = tiles if tile_count > 1 else xy // 100 @ [10, 1]
    assert not set(groups[held]) & set(groups[~held]) and 0.15 < held.mean() < 0.25 and 2 not in labels[held]
    assert words.startswith("2 of 10 tiles" if tile_count > 1 else "5 of 25 100 m squares")


def test_squares_are_held_out_where_each_class_has_a_file_of_its_own():
    rng = np.random.default_rng(0)
    xy, labels = rng.uniform(0, 500, (5000, 2)), rng.integers(0, 5, 5000)
    held, words = hold_out(labels, xy, labels, 0)
    assert "100 m squares" in words and set(labels[held]) == set(labels[~held]) == set(range(5))


def test_a_class_without_a_score_is_named():
    scores = Scores(parse_classes("2,6,9"), np.array([[9, 1, 0], [1, 9, 0], [0, 0, 0]]))
    assert "The mean leaves out 9 water" in scores.lines()[-1]


@pytest.fixture(scope="module")
def samples(labelled, client, tmp_path_factory):
    return sample(labelled, classes="2,5,6", folder=tmp_path_factory.mktemp("samples"), client=client, **SMALL)


def test_samples_are_points_of_the_tiles_with_their_features(samples, labelled):
    las, table = laspy.read(labelled / "0.laz"), samples.table.query("tile == '0.laz'")
    row_of = {tuple(key): row for row, key in enumerate(np.column_stack([las.xyz, las.classification]))}
    rows = [row_of[tuple(key)] for key in table[["x", "y", "z", "classification"]].to_numpy()]
    options = {name: SMALL[name] for name in ("features", "k", "device")}
    for name, values in compute_features(las.xyz, number_of_returns=las.number_of_returns, **options).items():
        assert np.array_equal(table[name], values[rows], equal_nan=True)
    usable = las.classification[~np.asarray(las.withheld, bool)]
    for code, own in table.groupby("classification"):
        assert len(own) == 300 and own["weight"].sum() == pytest.approx((usable == code).sum())


def test_samples_do_not_depend_on_batches_or_the_order_of_tiles(samples, device, labelled, client, tmp_path):
    options = SMALL | {"device": device, "folder": tmp_path, "client": client}
    again = sample(sorted(labelled.iterdir(), reverse=True), classes="2,5,6", chunk_size=300, **options).table
    assert again[["x", "y", "z", "weight"]].equals(samples.table[["x", "y", "z", "weight"]])
    assert np.allclose(again[samples.inputs], samples.table[samples.inputs], atol=1e-5, equal_nan=True)
    assert not list(tmp_path.iterdir())


def test_a_seed_gives_one_model(model, samples, labelled, client, tmp_path):
    again = train(labelled, tmp_path / "m", classes="2,5,6", fields="number_of_returns", client=client, **SMALL)
    assert again.path.read_bytes() == model.path.read_bytes()
    assert not sample(labelled, seed=1, folder=tmp_path, client=client, **SMALL).table["x"].equals(samples.table["x"])
    assert model.classes == {2: [2], 5: [5], 6: [6]} and model.scores["mean_iou"] > 90
    assert next(iter(model.importance)) in model.inputs and sum(model.importance.values()) == pytest.approx(1, 0.01)
    assert str(Model.load(model.path)) == str(model)


def test_a_model_does_not_depend_on_how_the_tiles_were_saved(model, labelled, client, tmp_path):
    for old, new in (("0.laz", "z.las"), ("1.laz", "a.laz")):
        las = laspy.read(labelled / old)
        las.header.creation_date = datetime.date(2020, 5, 5)
        las.write(tmp_path / new)
    again = train(tmp_path, tmp_path / "m", classes="2,5,6", fields="number_of_returns", client=client, **SMALL)
    assert again.path.read_bytes() == model.path.read_bytes()


@pytest.mark.slow
def test_the_commands(labelled, tmp_path):
    """One tile is damaged, and the model is made from the others."""
    (tmp_path / "bad.laz").write_bytes(b"LASF")
    trained = cli("train", labelled, "bad.laz", "--model", "m", "--per-class", 600, "--device", "cpu", cwd=tmp_path)
    assert trained.returncode == 1 and "Failed: bad.laz" in trained.text, trained.text
    for words in ("6 building: ", "Left out: ", "left out of the fit", "Mean IoU", "The inputs that matter most"):
        assert words in trained.text
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bad.laz", "m"]
    done = cli("classify", write_street(tmp_path / "new.laz", 9), "--model", "m", "--device", "cpu", cwd=tmp_path)
    assert done.returncode == 0 and "Mean IoU 9" in done.text and (tmp_path / "classified" / "new.laz").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"classes": "2,9"}, r"Class 9 has too few points.*of class 6"),
        ({"fields": "classification"}, "of no use on other tiles"),
        ({"fields": "red"}, "needs red"),
        ({"ignore_classes": 7}, "Leave ignore_classes out"),
        ({"seed": -1}, "seed cannot be"),
        ({"seed": True}, "seed cannot be"),
        ({"learner": "svm"}, "choose from lightgbm, cuml"),
    ],
)
def test_wrong_requests(labelled, client, tmp_path, options, words):
    with pytest.raises(RequestError, match=words):
        train(labelled, tmp_path / "m", client=client, **SMALL | options)
    assert not list(tmp_path.iterdir())


def test_the_notes_of_the_sampling_reach_a_python_caller(client, tmp_path):
    path = write_street(tmp_path / "a.laz", count=500)
    with pytest.warns(UserWarning, match=r"a\.laz: No usable CRS"):
        sample(path, folder=tmp_path, client=client, **SMALL)


def test_tiles_without_labels(client, tmp_path):
    with pytest.raises(RequestError, match="too few labels"):
        train(write_las(tmp_path / "a.laz", street(500)[0]), tmp_path / "m", client=client, **SMALL)


def test_a_file_is_not_replaced_unasked(labelled, model):
    with pytest.raises(RequestError, match=r"exists\. Add --overwrite"):
        train(labelled, model.path)


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_model_never_replaces_a_tile(labelled, tmp_path, overwrite):
    """As `train --model labelled/*.laz` asks it to."""
    with pytest.raises(RequestError, match=r"a\.laz is a point cloud"):
        train(labelled, write_street(tmp_path / "a.laz", count=100), overwrite=overwrite)


def estimator(library):
    module = pytest.importorskip(library)
    if library == "sklearn.ensemble":
        return module.RandomForestClassifier(5, random_state=0), "classification"
    if library == "xgboost":
        return module.XGBClassifier(n_estimators=5, n_jobs=1), "label"
    return module.LGBMClassifier(n_estimators=5, verbosity=-1, n_jobs=1), "classification"


@pytest.mark.parametrize("library", ["sklearn.ensemble", "xgboost", "lightgbm"])
def test_your_own_classifier(samples, labelled, tmp_path, library):
    """It reads some of the inputs, in an order of its own."""
    (own, target), table, names = estimator(library), samples.table, ["above_lowest_27m", "planarity"]
    own.fit(table.loc[~table["held_out"], names], table.loc[~table["held_out"], target])
    model = samples.wrap(own, tmp_path / "m", score_on=(rest := table[table["held_out"]]))
    accuracy = 100 * own.score(rest[names], rest[target], rest["weight"])
    assert model.inputs == names and model.scores["accuracy"] == pytest.approx(accuracy, abs=1)
    found = classify_points(laspy.read(labelled / "0.laz").xyz, model, features=names, confidence=True, device="cpu")
    probabilities = own.predict_proba(table.iloc[:0][names].assign(**{name: found[name] for name in names}))
    assert np.allclose(found["confidence"], probabilities.max(axis=1), atol=1e-5)
    clear = probabilities.max(axis=1) > 0.51
    assert np.array_equal(found["classification"][clear], np.array([2, 5, 6])[probabilities.argmax(axis=1)][clear])


def test_classifiers_that_cannot_be_wrapped(samples, tmp_path):
    (own, _), table = estimator("sklearn.ensemble"), samples.table
    for inputs, rows, words in (
        (table[["z", "planarity"]], table, "cannot read z"),
        (table[["planarity"]].to_numpy(copy=True), table, "Name them in `inputs`"),
        (table[samples.inputs], table.query("label < 2"), r"has the classes \[2, 5\]"),
    ):
        own.fit(inputs[: len(rows)], rows["classification"])
        with pytest.raises(RequestError, match=words):
            samples.wrap(own, tmp_path / "m")


def test_wrap_never_feeds_a_classifier_other_columns(samples, tmp_path):
    (own, _), table, path = estimator("sklearn.ensemble"), samples.table[::10], tmp_path / "m"
    own.fit(table[["x", "y", "z", "weight", "held_out"]], table["label"])  # as many as there are inputs
    with pytest.raises(RequestError, match="cannot read x, y, z"):
        samples.wrap(own, path)
    own.fit(table[samples.inputs], table["label"])
    with pytest.raises(RequestError, match="was fitted to planarity"):
        samples.wrap(own, path, inputs=samples.inputs[::-1])
    own = estimator("lightgbm")[0].fit(table[samples.inputs].to_numpy(), table["label"])
    assert samples.wrap(own, path).inputs == samples.inputs
    assert samples.wrap(own, path, inputs=table[samples.inputs].columns, overwrite=True).inputs == samples.inputs


def test_wrong_rows_to_score_on_leave_the_old_model(samples, tmp_path):
    (own, _), table = estimator("sklearn.ensemble"), samples.table[::10]
    before = samples.wrap(own.fit(table[samples.inputs], table["label"]), tmp_path / "m").path.read_bytes()
    for rows, words in (
        (table["held_out"], "not a table with rows"),
        (table[:0], "not a table with rows"),
        (table[samples.inputs], "lacks label, weight"),
        (table.assign(label=table["classification"]), "from 0 to 2"),
        (table.assign(weight=0), "cannot be saved"),
    ):
        with pytest.raises(RequestError, match=words):
            samples.wrap(own, tmp_path / "m", score_on=rows, overwrite=True)
    assert (tmp_path / "m").read_bytes() == before


def test_a_lack_of_openmp_is_found_before_the_sampling(monkeypatch, tmp_path):
    (tmp_path / "lightgbm.py").write_text("import ctypes; ctypes.CDLL('libabsent.so.1')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "lightgbm", raising=False)
    with pytest.raises(RequestError, match="needs OpenMP"):
        train("absent.laz", tmp_path / "m")


def test_cumls_forest(labelled, client, tmp_path, monkeypatch):
    """With scikit-learn's in its place, which takes no NaN either."""
    ensemble, treelite = pytest.importorskip("sklearn.ensemble"), pytest.importorskip("treelite")

    class Forest:
        def __init__(self, n_estimators, max_depth, n_streams, random_state):
            self.own = ensemble.RandomForestClassifier(5, max_depth=max_depth, random_state=random_state)

        def fit(self, inputs, labels, sample_weight):
            assert inputs.dtype == np.float32 and labels.dtype == np.int32 and np.isfinite(inputs).all()
            self.own.fit(inputs, labels, sample_weight)
            return self

        def as_treelite(self):
            return treelite.sklearn.import_model(self.own)

    for name in ("cuml", "cuml.ensemble"):
        module = types.ModuleType(name)
        module.__spec__, module.RandomForestClassifier = importlib.machinery.ModuleSpec(name, None), Forest
        monkeypatch.setitem(sys.modules, name, module)
    model = train(labelled, tmp_path / "m", classes="2,5,6,7", learner="cuml", client=client, **SMALL)
    assert model.scores["accuracy"] > 90


@pytest.mark.parametrize(
    "change",
    [
        {"inputs": ["planarity"]},
        {"inputs": ["planarity", "planarity", "planarity", "nothing"]},
        {"fields": ["number_of_returns", "classification"]},
        {"classes": [{"code": code, "members": [code]} for code in (2, 5, 600)]},
        {"classes": [{"code": code, "members": [code]} for code in (2, 5)]},
        {"classes": 3},
        {"recipe": {"features": "planarity", "k": 10**9, "radius": None}},
        {"recipe": []},
        {"density": "high"},
        {"confusion": [[1]]},
        {"importance": [1]},
        {"unknown" * 1000: 1},
        {"classes": [{"code": code, "members": [code] * 30_000} for code in (2, 5, 6)]},
        {"classes": [{"code": code, "members": []} for code in (2, 5, 6)]},
        {"fields": ["number_of_returns", "planarity"]},
        {"density": 10**400},
        {"confusion": [["1", "2", "3"]] * 3},
        {"confusion": [[2**62] * 3] * 3},
        {"importance": {"planarity": 1e308}},
    ],
    ids=lambda change: str(change)[:60],
)
def test_an_absurd_description_is_refused(model, tmp_path, change):
    description, forest = unpack_model(model.path.read_bytes(), "m")
    (tmp_path / "m").write_bytes(pack_model(description | change, forest))
    with pytest.raises(RequestError, match="is a damaged model") as refusal:
        Model.load(tmp_path / "m")
    assert len(str(refusal.value)) < 1000


def test_a_wrong_file_is_refused_without_being_read(model, tmp_path):
    for start, words in ((b"LASF", "it is a point cloud"), (model.path.read_bytes(), "header calls for")):
        (tmp_path / "huge").write_bytes(start)
        os.truncate(tmp_path / "huge", 1 << 36)  # it takes no room on the disk
        with pytest.raises(RequestError, match=words):
            Model.load(tmp_path / "huge")
    (tmp_path / "huge").unlink()
    for path, words in ((tmp_path, "Name a model's file"), (model.path / "m", "Not a directory")):
        with pytest.raises(RequestError, match=words):
            Model.load(path)


def test_a_job_is_not_done_until_its_model_is(labelled, client, tmp_path, monkeypatch):
    def states():
        return [job.progress.state for job in scheduler_plugin.status(client).jobs.values()]

    seen, real = [], fit.fit
    monkeypatch.setattr(fit, "fit", lambda *arguments: seen.append(states()[-1]) or real(*arguments))
    train(labelled, tmp_path / "m", classes="2,5,6", client=client, **SMALL)
    assert seen == ["running"] * 2 and states()[-1] == "done"
    with pytest.raises(RequestError, match="Class 9"):
        train(labelled, tmp_path / "other", classes="2,9", client=client, **SMALL)
    assert states()[-1] == "failed"


def test_a_job_that_is_cancelled_while_it_fits_leaves_no_model(labelled, client, tmp_path, monkeypatch):
    ended = threading.Event()

    def cancelled_meanwhile(*arguments, real=fit.fit):
        scheduler_plugin.halt(client, list(scheduler_plugin.status(client).jobs)[-1])
        ended.wait(60)
        return real(*arguments)

    monkeypatch.setattr(fit, "fit", cancelled_meanwhile)
    with pytest.raises(ClusterError, match="no model: the job was cancelled"):
        train(labelled, tmp_path / "m", classes="2,5,6", client=client, **SMALL)
    ended.set()
    until(lambda: not any("last-step" in thread.name for thread in threading.enumerate()))
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_samples_of_a_killed_job_are_hidden_and_then_cleared(labelled, client, tmp_path):
    folder, slowly = tmp_path / "models", meddling(tmp_path / "meddle", "time.sleep(60)")
    folder.mkdir()
    with started(
        "train", labelled, "--model", folder / "m", "--device", "cpu", log=tmp_path / "log", env=slowly
    ) as job:
        until(lambda: list(folder.glob("*/_log.jsonl")), process=job)
        sample(labelled, folder=folder, client=client, **SMALL)
        os.killpg(job.pid, signal.SIGKILL)
    assert [path.name[0] for path in folder.iterdir()] == ["."]
    sample(labelled, folder=folder, client=client, **SMALL)
    assert not list(folder.iterdir())
