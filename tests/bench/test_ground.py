"""The suite that scores the ground filter."""

import numpy as np
import pytest

from lidar_dask.bench.scoring import ground as bench
from lidar_dask.cli import main
from lidar_dask.errors import RequestError

from ..clouds import street, write_las


def field():
    """A point at the centre of each of 20 × 20 cells. The 5 × 4 in the middle are a roof."""
    x, y = (axis.ravel() + 0.5 for axis in np.meshgrid(np.arange(20), np.arange(20)))
    roof = (abs(x - 9.5) < 3) & (abs(y - 10) < 2)
    ones = np.ones(400, np.uint8)
    return bench.Scene(np.c_[x + 7e5, y + 66e5, 0.1 * x + 4 * roof], np.where(roof, 6, 2), ones, ones)


def test_the_measures():
    found, classes = np.array([1, 1, 1, 0, 0, 0], bool), np.array([2, 2, 9, 2, 5, 5])
    assert bench.measure(found, classes) == pytest.approx([100 / 3, 50, 200 / 3, 200 / 3])


def test_cells_off():
    scene = field()
    results = [scene.classes == 2, scene.classes > 0, scene.classes == 0]
    assert bench.cells_off(scene, results) == pytest.approx([0, 5, np.nan], nan_ok=True)


def test_planted_noise_is_scored_by_its_class():
    def by_height(scene):
        height = scene.xyz[:, 2] - 0.1 * (scene.xyz[:, 0] - 7e5)
        return np.select([height < -1, height > 3], [7, 18], 2)

    assert bench.measure_noise(by_height, field()) == pytest.approx([100, 100, 5])
    assert bench.measure_noise(lambda scene: np.full(400, 18), field()) == pytest.approx([0, 100, 100])


@pytest.mark.slow
def test_a_folder_of_sites(tmp_path, capsys):
    steps, classes = street(2500)
    for name, labels in (("north", classes), ("south", classes), ("unlabelled", None)):
        write_las(tmp_path / name / "tile.laz", steps, labels)
    assert main(["bench", str(tmp_path), "--suite", "ground", "--device", "cpu"]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines() if line.startswith("  ")]
    names = [line[0] for line in lines if line[0] in ("north", "south", "unlabelled", "mean")]
    assert names == ["north", "south", "unlabelled", "mean", "north", "south", "mean"]
    assert float(next(line for line in lines if line[0] == "mean")[1]) < 5
    with pytest.raises(RequestError, match="not a LAS"):
        list(bench.scores([tmp_path]))
