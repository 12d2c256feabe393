"""The suites that score against labels."""

from contextlib import nullcontext

import laspy
import numpy as np
import pytest

from lidar_dask.bench import SCORING_SUITES, TIMING_SUITES
from lidar_dask.bench.scoring import sites, terrain
from lidar_dask.cli import main
from lidar_dask.cli.parser import SUITES

from ..clouds import street, write_las


def write_site(path, seed):
    return write_las(path, *street(2500, seed), seed=seed, offset=(700_000 + 1000 * seed, 6_600_000, 0))


def test_every_suite_is_offered():
    assert {*SUITES, "ablation"} == {*TIMING_SUITES, *SCORING_SUITES}


@pytest.mark.slow
def test_each_site_is_scored_by_a_model_of_the_others(client, tmp_path, monkeypatch):
    (tmp_path / "north").mkdir()
    north, south = write_site(tmp_path / "north/tile.laz", 0), write_site(tmp_path / "south.laz", 1)
    trained_on, train = [], sites.train

    def noting(paths, *arguments, **options):
        trained_on.append(paths)
        return train(paths, *arguments, **options)

    monkeypatch.setattr(sites, "train", noting)
    monkeypatch.setattr(sites, "start_cluster", lambda **options: nullcontext(client))
    rows = [line.split() for line in sites.left_out([north.parent, south], tmp_path, "cpu")]
    assert trained_on == [[south], [north]]
    assert [row[0] for row in rows] == ["points", "north", "south.laz", "all"]
    assert all(float(row[-2]) > 85 for row in rows[1:])


def test_a_copy_lacks_only_classes_and_extra_dimensions(tmp_path):
    las = laspy.read(write_site(tmp_path / "in.laz", 0))
    las.add_extra_dim(laspy.ExtraBytesParams("building", np.float32))
    las.write(tmp_path / "in.laz")
    labels = sites.copy_without_classes(tmp_path / "in.laz", tmp_path / "copy.laz")
    copy = laspy.read(tmp_path / "copy.laz")
    assert np.array_equal(labels, las.classification) and not np.any(copy.classification)
    assert not list(copy.point_format.extra_dimension_names) and np.array_equal(copy.xyz, las.xyz)
    assert np.array_equal(copy.number_of_returns, las.number_of_returns)


def test_labels_are_merged_and_other_classes_are_not_scored():
    counts = sites.confusion(np.array([2, 2, 3, 4, 5, 1, 9]), np.array([2, 6, 2, 5, 5, 6, 2]))
    assert counts.tolist() == [[1, 0, 1], [1, 2, 0], [0, 0, 0]]
    assert sites.row("site", counts).split() == ["site", "5", "33.3", "66.7", "-", "50.0", "60.0"]
    assert "none of these classes" in sites.row("site", 0 * counts)


def test_neither_surface_is_given_the_points_left_out():
    random = np.random.default_rng(0)
    x, y = random.uniform(0, 40, (2, 4000))
    heights = terrain.heights_left_out(np.c_[x + 7e5, y + 66e5, 0.2 * x + random.normal(0, 0.05, 4000)], "cpu")
    assert 380 < heights.shape[1] <= 400 and heights.std(axis=1) == pytest.approx([0.06, 0.06], abs=0.01)


def test_the_command_scores_without_a_benchmark_tile(tmp_path, capsys):
    assert main(["bench", str(write_site(tmp_path / "site.laz", 0)), "--suite", "terrain", "--device", "cpu"]) == 0
    printed = capsys.readouterr().out
    assert "site.laz" in printed and "Benchmark tile" not in printed


@pytest.mark.parametrize(
    ("names", "words"),
    [([], "Give labelled files"), (["a.laz"], "two or more"), (["a.laz", "."], "share no"), (["b.laz"], "not a LAS")],
)
def test_wrong_sites_are_refused(tmp_path, capsys, names, words):
    write_site(tmp_path / "a.laz", 0)
    assert main(["bench", *(str(tmp_path / name) for name in names), "--suite", "sites", "--device", "cpu"]) == 2
    assert words in capsys.readouterr().err
