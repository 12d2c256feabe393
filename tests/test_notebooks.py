"""The notebooks run, on a cluster of their own and on a live one."""

import re
from pathlib import Path

import pytest

import lidar_dask

from .processes import cli, serving

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


def execute(path, folder):
    nbformat, nbclient = (pytest.importorskip(name, reason="needs the test extra") for name in ("nbformat", "nbclient"))
    notebook = nbformat.read(path, 4)
    nbclient.NotebookClient(notebook, timeout=300, resources={"metadata": {"path": folder}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    return "".join(output.get("text", "") + output.get("data", {}).get("text/html", "") for output in outputs)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_only_the_public_interface_is_used(path):
    text = path.read_text()
    assert set(re.findall(r"\w+", " ".join(re.findall(r"from lidar_dask import ([\w, ]+)", text)))) <= set(
        lidar_dask.__all__
    )
    assert "lidar_dask." not in text and '"outputs": [\n' not in text


@pytest.mark.slow
def test_a_job_on_a_live_cluster(tmp_path, monkeypatch):
    with serving(tmp_path, "--vram-limit", "2GB") as cluster:
        monkeypatch.setenv("LIDAR_DASK_CLUSTER", str(cluster.file))
        shown = execute(NOTEBOOKS[0], tmp_path)
        assert "<progress" in shown and "6 tiles done" in shown and "<table" in shown
        assert "done, 6/6 tiles" in cli("status", "--cluster", cluster.file).text


@pytest.mark.slow
def test_choosing_k(tmp_path):
    assert "planarity_k50" in execute(NOTEBOOKS[1], tmp_path)


@pytest.mark.slow
def test_the_classifier_learns(tmp_path):
    cli("demo", "--tiles-only", cwd=tmp_path)
    for path in sorted((tmp_path / "lidar-dask-demo" / "tiles").iterdir())[3:]:  # half of the town is enough
        path.unlink()
    assert float(re.search(r"Mean IoU on the unseen tile: ([\d.]+)", execute(NOTEBOOKS[2], tmp_path))[1]) > 95


@pytest.mark.slow
def test_tree_tops_are_found_once(tmp_path):
    shown = execute(NOTEBOOKS[3], tmp_path)
    assert "6 tiles done" in shown and int(re.search(r"(\d+) trees, 0 of them found twice", shown)[1]) > 20


@pytest.mark.slow
def test_a_pytorch_model_finds_buildings(tmp_path):
    pytest.importorskip("torch")
    shown = execute(NOTEBOOKS[4], tmp_path)
    assert "6 tiles done" in shown and float(re.search(r"unseen tile: ([\d.]+)%", shown)[1]) > 97
