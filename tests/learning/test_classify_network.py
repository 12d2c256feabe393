"""Classifying with a network. Its weights are random, so a change in any input shows in the confidences around it."""

import laspy
import numpy as np
import pytest
from scipy.special import softmax

from lidar_dask import classify_points, compute_features
from lidar_dask.compute.memory import Workload
from lidar_dask.compute.network import input_executor, network_inputs
from lidar_dask.learning.request import classifying_request
from lidar_dask.models.network import SCORE_STEPS
from lidar_dask.products.classes import Classes

from ..clouds import make_las, street
from ..models.networks import reference_scores, saved, street_network
from ..reference import assert_identical

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*No usable CRS")]
OFFSET = np.array([700_000, 6_600_000, 0])
FIELDS = ("classification", "withheld", "return_number", "number_of_returns")


@pytest.fixture(scope="module")
def network_model(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("network") / "random.model", street_network())


def cloud(count, size, seed=0):
    """Steps, and the fields that follow from them, so that copies of a point have the same."""
    steps = street(count, seed, size)[0]
    mixed = steps @ [3, 5, 7]
    values = np.where(mixed % 41, 1, 7), mixed % 37 == 0, mixed % 3, mixed % 4
    return steps, {name: column.astype(np.uint8) for name, column in zip(FIELDS, values, strict=True)}


def write(path, steps, fields, rows=slice(None), shift=np.zeros(3), **options):  # noqa: B008
    las = make_las(steps[rows] - 100 * shift, offset=OFFSET + shift, **options)
    for name, values in fields.items():
        las[name] = values[rows]
    path.parent.mkdir(exist_ok=True)
    las.write(path)
    return path


def random_tiling(folder, steps, fields, seed, buffer=0):
    """Each tile's rows. The tiles differ in their offsets, and in their point formats, which store returns apart."""
    rng, tiles = np.random.default_rng(seed), {}
    x_edges = [-np.inf, *np.sort(rng.uniform(0.1, 0.9, 2)) * steps[:, 0].max(), np.inf]
    y_edges = [-np.inf, rng.uniform(0.1, 0.9) * steps[:, 1].max(), np.inf]
    for column, row in ((0, 0), (0, 1), (1, 0), (1, 1), (2, 0), (2, 1)):
        low, high = (np.array([x_edges[column + end], y_edges[row + end]]) for end in (0, 1))
        rows = rng.permutation(np.flatnonzero(((steps[:, :2] >= low - buffer) & (steps[:, :2] < high + buffer)).all(1)))
        shift, point_format = rng.integers(-50, 50, 3), (6, 1)[(column + row) % 2]
        tiles[write(folder / f"{column}{row}.laz", steps, fields, rows, shift, point_format=point_format).name] = rows
    return tiles


def assert_outputs_are(whole, folder, tiles):
    assert len(set(whole["classification"])) >= 4 and len(np.unique(whole["confidence"])) > 300
    for name, rows in tiles.items():
        las = laspy.read(folder / name)
        assert_identical({key: values[rows] for key, values in whole.items()}, {k: np.asarray(las[k]) for k in whole})


def test_an_array_gets_the_classes_of_the_reference(device, network_model):
    steps, fields = cloud(1500, 30)
    xyz, counted = steps / 100 + OFFSET, (fields["classification"] != 7) & (fields["withheld"] == 0)
    options = {"confidence": True, "features": "noise_side,curvature", "device": device}
    found = classify_points(xyz, network_model, fields, **options)
    returns = (fields[name][counted] for name in FIELDS[2:])
    scores = reference_scores(street_network(), *network_inputs(input_executor(device), xyz[counted], *returns))
    chosen = np.array([1, 2, 5, 6])[scores.argmax(axis=1)]
    is_overruled = (chosen == 2) & (found["noise_side"][counted] != 0)
    assert np.array_equal(found["classification"][counted], np.where(is_overruled, 1, chosen))
    assert np.array_equal(found["classification"][~counted], fields["classification"][~counted])
    expected = np.where(is_overruled, np.nan, softmax(scores / SCORE_STEPS, axis=1).max(axis=1))
    np.testing.assert_allclose(found["confidence"][counted], expected, rtol=2e-6)
    features = compute_features(xyz[counted], features="curvature", k=(10, 30), device=device)
    assert_identical(features, {name: found[name][counted] for name in features})


def test_return_numbers_are_optional_in_an_array(device, network_model):
    steps, fields = cloud(600, 20)

    def confidence(fields):
        return classify_points(steps / 100, network_model, fields, confidence=True, device=device)["confidence"]

    without = confidence(None)
    assert np.array_equal(without, confidence(dict.fromkeys(FIELDS[2:], np.ones(600, int))), equal_nan=True)
    assert not np.array_equal(without, confidence({name: fields[name] for name in FIELDS[2:]}), equal_nan=True)


def test_arrays_on_the_gpu_stay_there(gpu, network_model):
    import cupy

    steps, fields = cloud(600, 20)
    mixed = {name: cupy.asarray(values) if name == "return_number" else values for name, values in fields.items()}
    found = classify_points(cupy.asarray(steps / 100), network_model, mixed, device=gpu)["classification"]
    assert np.array_equal(
        found.get(), classify_points(steps / 100, network_model, fields, device=gpu)["classification"]
    )


@pytest.mark.parametrize("count", [0, 1, 2])
def test_hardly_any_points(real_device, network_model, count):
    xyz = np.arange(3.0 * count).reshape(-1, 3)
    assert set(classify_points(xyz, network_model, device=real_device)["classification"]) <= {1, 2, 5, 6}
    withheld = {"withheld": np.ones(count, bool)}
    assert classify_points(xyz, network_model, withheld, device=real_device)["classification"].tolist() == [0] * count


CUTS = {"tiles": {}, "buffered": {"buffered": True}, "huge": {"part_size": 900}}


def check_tiling(classified, device, model, folder, seed, count, size, options):
    steps, fields = cloud(count, size, seed)
    tiles = random_tiling(folder / "in", steps, fields, seed, 300 * ("buffered" in options))
    same = {"confidence": True, "noise": True, "vegetation_heights": "2,5", "device": device}
    report = classified(folder / "in", model=model, **same, **options)
    assert report.ok and ("computed in parts" in str(report)) == ("part_size" in options), report
    assert_outputs_are(classify_points(steps / 100 + OFFSET, model, fields, **same), folder / "out", tiles)


@pytest.mark.parametrize("cut", CUTS)
def test_classes_do_not_depend_on_the_cut(classified, real_device, network_model, tmp_path, cut):
    """The cloud is wider than the margin and the features' own reach together."""
    check_tiling(classified, real_device, network_model, tmp_path, list(CUTS).index(cut), 12_000, 220, CUTS[cut])


def test_the_kernels_on_tiles_and_parts(classified, gpu, network_model, tmp_path):
    steps, fields = cloud(1500, 90)
    tiles = {"a.laz": np.flatnonzero(steps[:, 0] < 1000), "b.laz": np.flatnonzero(steps[:, 0] >= 1000)}
    for shift, (name, rows) in enumerate(tiles.items()):
        write(tmp_path / "in" / name, steps, fields, rows, np.full(3, 13 * shift))
    options = {"confidence": True, "device": gpu}
    report = classified(tmp_path / "in", model=network_model, part_size=1000, chunk_size=100, **options)
    assert report.ok and "computed in parts" in str(report), report
    assert_outputs_are(classify_points(steps / 100 + OFFSET, network_model, fields, **options), tmp_path / "out", tiles)


@pytest.mark.parametrize("unit", ["ft", "us-ft"])
def test_tiles_in_feet(classified, device, network_model, tmp_path, unit):
    steps, fields = cloud(1500, 200)
    tiles, options = random_tiling(tmp_path / "in", steps, fields, 3), {"units": unit, "confidence": True}
    assert classified(tmp_path / "in", device=device, model=network_model, **options).ok
    whole = classify_points(steps / 100 + OFFSET, network_model, fields, device=device, **options)
    assert_outputs_are(whole, tmp_path / "out", tiles)


def test_a_small_gpu_gives_the_same_classes(classified, gpu, network_model, tmp_path, monkeypatch):
    monkeypatch.setattr("lidar_dask.compute.memory.SORT_BYTES", 30_000)  # so that this small cloud is cut into pieces
    steps, fields = cloud(1500, 60)
    tiles = {"a.laz": np.flatnonzero(steps[:, 0] < 1000), "b.laz": np.flatnonzero(steps[:, 0] >= 1000)}
    paths = [write(tmp_path / "in" / name, steps, fields, rows) for name, rows in tiles.items()]
    options = {"confidence": True, "features": "curvature", "device": gpu}
    report = classified(paths, model=network_model, vram_limit="32MB", **options)
    assert report.ok and "computed on the CPU" in str(report) and max(tile["pieces"] for tile in report.tiles) > 1
    whole = classify_points(steps / 100 + OFFSET, network_model, fields, **options)
    assert_outputs_are(whole, tmp_path / "out", tiles)
    small = classify_points(steps / 100 + OFFSET, network_model, fields, vram_limit="32MB", **options)
    assert_identical(whole, small)


def test_strays_are_patches_of_their_own(device, network_model):
    """One raster around them all would have 10¹¹ cells."""
    options, xyz = {"confidence": True, "device": device}, cloud(600, 20)[0] / 100
    strays = np.array([[400_000.5, 300_000.5, 3], [-2000.25, 17, 5]])
    together = classify_points(np.vstack([strays[:1], xyz, strays[1:]]), network_model, **options)
    apart = [classify_points(part, network_model, **options) for part in (strays[:1], xyz, strays[1:])]
    assert_identical({name: np.concatenate([part[name] for part in apart]) for name in together}, together)


def test_patches_leave_no_seams(real_device, network_model, monkeypatch):
    steps, fields = cloud(5000, 150)
    options = {"confidence": True, "device": real_device}
    whole = classify_points(steps / 100, network_model, fields, **options)
    monkeypatch.setattr("lidar_dask.compute.rasterize.PATCH_METRES", 100)
    assert_identical(whole, classify_points(steps / 100, network_model, fields, **options))


def test_partial_labels_are_not_scored(classified, tmp_path):
    steps, classes = street(1500)
    fields = {"classification": np.where(np.arange(1500) % 2, classes, 1), "withheld": np.zeros(1500, bool)}
    model = saved(tmp_path / "partial.model", street_network(), "1,2,5=1+3+4+5,6")
    report = classified(write(tmp_path / "a.laz", steps, fields), model=model)
    true = np.sum(report.scores["confusion"], axis=1).tolist()
    assert true[0] == 0 and all(
        0 <= np.sum(classes[1::2] == c) - n < 10 for c, n in zip((2, 5, 6), true[1:], strict=True)
    )
    assert "density" not in str(report)


def test_the_benchmark_tile_fits_a_card_of_7_gb(network_model):
    """It has 18.8 M points on 750 × 900 m, and its neighbours add 10 M."""
    recipe = Classes(*classifying_request({"model": network_model}, None)).recipe
    assert 18.8e6 * (750 + 2 * recipe.reach) * (900 + 2 * recipe.reach) / (750 * 900) < 28.8e6
    assert Workload(recipe, 28_800_000, False, 300, metres=900 + 2 * recipe.margin).demand().least < 0.8 * 7e9
