"""`classify` and noise, an approved ground, and the classes that it overwrites."""

from dataclasses import replace

import laspy
import numpy as np
import pytest

from lidar_dask import RequestError, classify_points
from lidar_dask.bench.octree import write_copc
from lidar_dask.models.file import pack_model, unpack_model

from ..clouds import make_las, street, write_las
from ..engines.test_codec import assert_same_queries
from ..lasfiles import Raw, rechunk
from .conftest import write_street

pytestmark = pytest.mark.filterwarnings("ignore:.*No usable CRS")
LOW, HIGH = np.arange(10, 20), np.arange(20, 26)  # rows


def noisy_street(point_format=6, count=3000):
    """Unclassified, with some points 3 to 60 m below the ground and some far above."""
    steps, classes = street(count + 200, seed=5)
    steps = steps[classes != 7][:count]
    ground = steps[classes[classes != 7][:count] == 2]
    steps[LOW] = ground[100:110] - np.geomspace(300, 6000, 10).astype(int)[:, None] * [0, 0, 1]
    steps[HIGH] = ground[110:116] + np.linspace(6000, 20_000, 6).astype(int)[:, None] * [0, 0, 1]
    las = make_las(steps, np.ones(count, np.uint8), point_format=point_format)
    las.withheld, las.number_of_returns = np.zeros(count, bool), np.ones(count, np.uint8)
    return las


@pytest.fixture
def all_ground(model, tmp_path):
    """A model that takes every point for ground."""
    description, forest = unpack_model(model.path.read_bytes(), "m")
    biased = replace(forest, base=forest.base + np.array([1000, 0, 0], forest.base.dtype))
    (tmp_path / "m").write_bytes(pack_model(description, biased))
    return tmp_path / "m"


@pytest.mark.parametrize("with_model", [False, True])
def test_noise_gets_its_classes_only_when_asked(all_ground, with_model):
    las, model = noisy_street(), all_ground if with_model else None
    plain, found = (classify_points(las.xyz, model, las, noise=noise)["classification"] for noise in (False, True))
    assert (found[LOW] == 7).all() and (found[HIGH] == 18).all() and np.isin(found, [7, 18]).sum() <= 18
    assert not np.isin(plain, [7, 18]).any() and (plain[LOW] != 2).all()
    assert np.array_equal(plain[found == 2], found[found == 2]) and (found == 2).sum() > 1000


def test_no_model_makes_ground_of_low_noise(all_ground):
    las = noisy_street()
    found = classify_points(las.xyz, all_ground, las, confidence=True)
    assert (found["classification"][LOW] == 1).all() and np.isnan(found["confidence"][LOW]).all()
    assert (found["classification"] == 2).sum() >= len(las) - 18


@pytest.mark.parametrize("name", ["6.laz", "1.laz", "7.las"])
def test_withholding_noise_changes_only_its_class_and_flag(classified, device, tmp_path, name):
    noisy_street(int(name[0])).write(source := tmp_path / name)
    source = rechunk(source, [5, 1495, 1500]) if name == "6.laz" else source
    (output,) = classified(source, device=device, withhold_noise=True).outputs
    las = laspy.read(source)
    las.classification = classify_points(las.xyz, None, las, noise=True, device="cpu")["classification"]
    las.withheld = np.isin(las.classification, [7, 18])
    assert np.asarray(las.withheld)[LOW].all() and Raw(output).records().tobytes() == las.points.array.tobytes()


def test_copc_with_withheld_noise_stays_copc(classified, tmp_path):
    write_copc(noisy_street(), source := tmp_path / "a.copc.laz", node_points=500)
    (output,) = classified(source, withhold_noise=True, features="planarity").outputs
    assert_same_queries(source, output)
    las = laspy.read(output)
    assert np.array_equal(np.asarray(las.withheld, bool), np.isin(las.classification, [7, 18])) and any(las.withheld)


@pytest.mark.parametrize("how", ["classification", "withheld"])
def test_noise_and_withheld_points_that_keep_their_class_shape_no_result(classified, model, tmp_path, how):
    las, rows = noisy_street(), np.arange(3000) % 7 == 0
    las.Z = np.where(rows, las.Z - 40, las.Z)
    las[how] = np.where(rows, 7 if how == "classification" else 1, las[how]).astype(np.uint8)
    las.write(tmp_path / "with.laz")
    las[~rows].write(tmp_path / "without.laz")
    with_them, without = (
        laspy.read(classified(tmp_path / f"{name}.laz", tmp_path / name, model=model, confidence=True).outputs[0])
        for name in ("with", "without")
    )
    assert np.array_equal(with_them.classification[~rows], without.classification)
    assert np.array_equal(with_them["confidence"][~rows], without["confidence"], equal_nan=True)


def test_an_approved_ground_stays_exactly_as_it_is(classified, model, tmp_path):
    las = laspy.read(source := write_street(tmp_path / "a.laz", 5))
    was_ground = np.asarray(las.classification == 2)
    approved = was_ground & (np.arange(len(las)) % 3 > 0)
    las.classification = approved + np.uint8(1)
    las.write(source)
    report = classified(source, model=model, keep_ground=True)
    classes = np.asarray(laspy.read(report.outputs[0]).classification)
    assert np.array_equal(classes == 2, approved) and {5, 6} <= set(classes)
    assert np.mean(classes[was_ground & ~approved] == 1) > 0.95
    assert f"2 ground {approved.mean():.1%}" in str(report)


def test_classes_that_are_overwritten_get_a_note_with_the_cure(classified, tmp_path):
    source = write_street(tmp_path / "a.laz", 5)
    las = laspy.read(source)
    lost = np.isin(las.classification, [5, 6]) & ~np.asarray(las.withheld, bool)
    text = str(classified(source))
    assert f"{lost.sum():,} points lost a class" in text and "--keep-classes 5,6,7,18,65,66 --overwrite" in text
    for options in ({"keep_classes": "5,6,7,18,65,66"}, {"into": "guess"}):
        assert "lost a class" not in str(classified(source, overwrite=True, **options))


def test_the_overlap_class_is_no_label(classified, tmp_path):
    las = noisy_street(point_format=1)
    las.classification[::3] = 12
    las.write(tmp_path / "a.laz")
    report = classified(tmp_path / "a.laz")
    assert report.scores is None and "1,000 points lost a class that this job does not give (12)" in str(report)


@pytest.mark.parametrize(
    ("options", "words"),
    [({"keep_ground": True}, "has nothing to do"), ({"withhold_noise": True, "into": "c"}, "Give --noise instead")],
)
def test_options_that_contradict(classified, labelled, options, words):
    with pytest.raises(RequestError, match=words):
        classified(labelled, **options)


@pytest.mark.parametrize("code", [9, 40])
def test_water_that_is_not_ground_gets_a_note(run, device, tmp_path, code):
    source = write_las(tmp_path / "a.laz", street(300)[0], np.where(np.arange(300) < 100, code, 2))
    options = {"features": "height_above_ground", "device": device}
    las = laspy.read(source)
    las.withheld = np.zeros(300, bool)
    las.write(source)
    text = str(run(source, **options))
    assert "100 points of water" in text and f"--ground-classes 2,{code} " in text and "took part" not in text
    assert "of water" not in str(run(source, ground_classes=(2, code), overwrite=True, **options))


def test_a_job_without_any_ground_ends_by_saying_so(run, tmp_path):
    raw = write_las(tmp_path / "raw.laz", street(300)[0], np.ones(300, int))
    assert "--ground auto" in str(run(raw, features="height_above_ground")).splitlines()[-1]
    far = write_las(tmp_path / "far.laz", street(300)[0] + 100_000, np.full(300, 2))
    assert "done" in str(run([raw, far], features="height_above_ground", overwrite=True)).splitlines()[-1]
