"""How the built-in model is named, found and recorded. A random network stands in for it."""

import shutil
from pathlib import Path

import laspy
import numpy as np
import pytest

from lidar_dask import Model, RequestError, classify_points, train
from lidar_dask.cli import main
from lidar_dask.learning.request import classifying_request
from lidar_dask.models import builtin
from lidar_dask.models.reading import stored_model

from ..lasfiles import Raw
from ..models.networks import random_network, saved, street_network
from .conftest import write_street

pytestmark = pytest.mark.filterwarnings("ignore:.*No usable CRS")


@pytest.fixture(autouse=True)
def package(tmp_path, monkeypatch):
    (folder := tmp_path / "package").mkdir()
    monkeypatch.setattr(builtin, "FOLDER", folder)
    monkeypatch.setattr(builtin, "LATEST", 1)
    monkeypatch.chdir(tmp_path)
    saved(folder / "builtin-1.model", random_network())
    return folder


def request(config=None, **options):
    settings, _ = classifying_request(options, config)
    return settings.model, settings.noise, settings.vegetation_heights


def test_every_way_to_name_it(package, tmp_path):
    (tmp_path / "job.yaml").write_text("model: builtin")
    model, expected = Model.load("builtin"), ("builtin-1", True, (0.5, 1.5))
    assert model.path == package / "builtin-1.model"
    assert request(model="builtin") == request(model="builtin-1") == request(model=model) == expected
    assert request(tmp_path / "job.yaml") == request(model=Model.load(model)) == expected


def test_a_file_of_that_name(package, tmp_path):
    shutil.copy(package / "builtin-1.model", "builtin")
    for given in ("./builtin", Path("builtin"), Model.load("./builtin")):
        assert request(model=given) == (str(tmp_path / "builtin"), False, ())
    assert request(model="builtin")[0] == "builtin-1"


@pytest.mark.parametrize("name", ["builtin-2", "builtin-0", "builtin-01"])
def test_a_revision_that_it_does_not_have(name):
    with pytest.raises(RequestError, match=rf"no model {name}: the latest .* is builtin-1.*\./{name}"):
        Model.load(name)


def test_its_defaults_can_be_changed_and_turned_off(tmp_path):
    (tmp_path / "job.yaml").write_text("model: builtin\nnoise: no\nvegetation-heights: none")
    assert request(tmp_path / "job.yaml")[1:] == (False, ())
    assert request(model="builtin", noise=False, vegetation_heights="1,3")[1:] == (False, (1, 3))
    for off in (False, (), "none"):
        assert request(model="builtin", vegetation_heights=off)[1:] == (True, ())
    with pytest.raises(RequestError, match="give 2 to 2 values"):
        request(model="builtin", vegetation_heights=1)


def test_a_worker_with_another_copy_says_so():
    with pytest.raises(RequestError, match="worker's builtin-1 is not the one"):
        stored_model("builtin-1", "0" * 16)


@pytest.mark.slow
def test_a_later_revision_never_changes_a_stored_job(classified, package, tmp_path, monkeypatch, capsys):
    saved(package / "builtin-1.model", street_network())
    source = write_street(tmp_path / "a.laz", 5, 1500)
    report, las = classified(source, model="builtin"), laspy.read(source)
    classes = laspy.read(report.outputs[0]).classification
    assert np.array_equal(classes, classify_points(las.xyz, "builtin", las, device="cpu")["classification"])
    assert {3, 5} <= set(classes) and report.to_dict()["settings"]["model"] == "builtin-1"
    made = Raw(report.outputs[0]).provenance()["settings"]
    assert (made["builtin"], made["noise"], made["vegetation_heights"]) == ("builtin-1", True, [0.5, 1.5])

    saved(package / "builtin-2.model", random_network(1))
    monkeypatch.setattr(builtin, "LATEST", 2)
    assert main(["classify", "a.laz", "-o", "out", "--model", "builtin"]) == 2
    assert "Give --model builtin-1 to continue" in capsys.readouterr().err
    assert classified(source, model="builtin-1").tiles[0]["status"] == "kept"
    assert main(["classify", "a.laz", "-o", "out", "--model=builtin-1", "--no-noise", "--vegetation-heights=none"]) == 2
    refusal = capsys.readouterr().err
    assert all(word in refusal for word in ("noise", "vegetation_heights")) and "continue" not in refusal


def test_training_writes_no_file_that_its_name_would_not_find(tmp_path):
    with pytest.raises(RequestError, match=r"builtin names a built-in model.*\./builtin"):
        train(tmp_path, "builtin")


@pytest.mark.slow
def test_a_tile_that_is_too_sparse_gets_a_note(classified, tmp_path):
    """Nearly all of its points become noise, which must not happen in silence."""
    las = laspy.read(write_street(tmp_path / "dense.laz", 5, 1500))
    las[:40].write(tmp_path / "sparse.laz")
    for name, is_noted in (("dense", False), ("sparse", True)):
        notes = classified(tmp_path / f"{name}.laz", tmp_path / name, model="builtin").tiles[0]["notes"]
        assert any("too few for a network" in note for note in notes) == is_noted
