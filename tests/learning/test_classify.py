"""`classify`: what it changes, what it keeps, and what it refuses."""

import json
import shutil

import laspy
import matplotlib.image
import numpy as np
import pandas as pd
import pytest

from lidar_dask import FeatureComputer, Model, RequestError, classify_points, compute_features, submit, train
from lidar_dask.bench.octree import write_copc
from lidar_dask.cli import main
from lidar_dask.engines.base import Demand
from lidar_dask.formats.records import standard_fields
from lidar_dask.machine.metrics import Meter
from lidar_dask.models.file import pack_model, unpack_model
from lidar_dask.plot import draw, draw_section
from lidar_dask.tiles.reader import InputTile
from lidar_dask.tiles.records import RecordReader

from ..clouds import make_las, street, write_las
from ..engines.test_codec import assert_same_queries
from ..lasfiles import Raw, layers_of, rechunk, recompressed
from ..reference import assert_identical
from ..tiles.test_seams import assert_tiles_equal
from .conftest import SMALL, write_street

CLASS_LAYER = 2
pytestmark = pytest.mark.filterwarnings("ignore:.*No usable CRS")


def assert_only_classes_differ(source, output, model=None, **options):
    """By LASzip's reading, against the path of an array."""
    old, new, las = Raw(source), Raw(output), laspy.read(source)
    before = np.array(las.classification)
    las.classification = classify_points(las.xyz, model, las, device="cpu", **options)["classification"]
    assert (np.asarray(las.classification) != before).any()
    assert new.records().tobytes() == las.points.array.tobytes()
    assert new.data[:96] == old.data[:96] and new.data[105:227] == old.data[105:227]
    assert new.payloads(b"LASF_Spec", 4) == old.payloads(b"LASF_Spec", 4)


@pytest.mark.parametrize("name", ["0.laz", "3.laz", "3.las", "5.laz", "7.las", "10.laz"])
def test_only_the_class_changes(classified, device, model, tmp_path, name):
    """Every other field is random, the flags that share its byte among them."""
    extra = [laspy.ExtraBytesParams("old", "u2")]
    source = write_las(tmp_path / name, *street(1500), point_format=int(name[:-4]), extra=extra)
    (output,) = classified(source, device=device, model=model).outputs
    assert_only_classes_differ(source, output, model)


@pytest.mark.parametrize("counts", [[2000], [1, 900, 2, 1097]])
def test_only_the_class_layer_is_encoded_anew(classified, device, model, tmp_path, counts):
    source = rechunk(write_las(tmp_path / "a.laz", *street(2000), point_format=8), counts)
    (output,) = classified(source, device=device, model=model, chunk_size=250).outputs
    assert_only_classes_differ(source, output, model)
    for (_, old), (ours, theirs, length) in zip(Raw(source).chunks()[1], recompressed(output), strict=True):
        before, after = layers_of(old, length, 11), layers_of(ours, length, 11)
        assert after.pop(CLASS_LAYER) == layers_of(theirs, length, 11)[CLASS_LAYER]
        assert after == before[:CLASS_LAYER] + before[CLASS_LAYER + 1 :]


def test_the_classes_of_several_batches_are_encoded_at_once(classified, gpu, model, tmp_path, monkeypatch):
    from lidar_dask.engines.gpu.coding import encoding

    encoded, real = [], encoding.encode_classes
    monkeypatch.setattr(encoding, "encode_classes", lambda *given: encoded.append(len(given[1])) or real(*given))
    monkeypatch.setattr("lidar_dask.compute.memory.WAITING_BATCHES", 3)
    source = rechunk(write_las(tmp_path / "a.laz", *street(1400), point_format=8), [200] * 7)
    report = classified(source, device=gpu, model=model, chunk_size=250, batch_size=1)
    assert report.tiles[0]["batches"] == 7 and encoded == [800, 600]
    assert_only_classes_differ(source, report.outputs[0], model)


def test_a_chunk_longer_than_usual(classified, real_device, tmp_path):
    source = rechunk(write_las(tmp_path / "a.laz", *street(60_000, size=60)), [55_000, 5000])
    assert_only_classes_differ(source, classified(source, device=real_device).outputs[0])


def test_copc_stays_copc(classified, device, tmp_path):
    write_copc(make_las(*street(3000)), source := tmp_path / "a.copc.laz", node_points=150)
    (output,) = classified(source, device=device, features="planarity").outputs
    assert_same_queries(source, output)
    assert set(laspy.read(output).classification[~np.asarray(laspy.read(source).withheld, bool)]) == {1, 2, 7}


def test_an_empty_tile(classified, tmp_path):
    report = classified(write_las(tmp_path / "a.laz", np.empty((0, 3), int)))
    assert report.ok and report.scores is None and Raw(report.outputs[0]).count == 0


@pytest.mark.parametrize(("keep", "kept"), [(None, [7]), ("6", [6]), ("", [])])
def test_points_that_keep_their_class(classified, tmp_path, keep, kept):
    source = write_street(tmp_path / "a.laz")
    old, new = laspy.read(source), laspy.read(classified(source, keep_classes=keep).outputs[0])
    stays = np.asarray(old.withheld, bool) | np.isin(old.classification, kept)
    assert np.array_equal(new.classification[stays], old.classification[stays])
    assert set(new.classification[~stays]) == {1, 2}


@pytest.mark.parametrize("name", ["6.laz", "1.laz", "6.las", "6.parquet"])
def test_an_extra_dimension_with_confidence_and_features(classified, device, model, tmp_path, name):
    source = write_street(tmp_path / "a.laz", 5, 1500, point_format=int(name[0]))
    options = {"confidence": True, "features": "verticality,below_highest_3m", "precision": "compact"}
    report = classified(source, device=device, model=model, into="Predicted", format=name[2:], **options)
    old = laspy.read(source)
    new = (pd.read_parquet if name.endswith("parquet") else laspy.read)(report.outputs[0])
    assert report.to_dict()["columns"] == ["verticality", "below_highest_3m", "confidence", "Predicted"]
    assert np.array_equal(new["classification"], old.classification)
    expected = classify_points(old.xyz, model, old, device=device, **options)
    expected["Predicted"] = expected.pop("classification")
    assert_identical(expected, {name: np.asarray(new[name]) for name in expected})
    assert expected["Predicted"].dtype == np.uint8 and np.nanmin(expected["confidence"]) >= 1 / 3
    assert np.isnan(expected["confidence"][::50]).all()
    ignored = {"ignore_classes": 7, "ignore_withheld": True, "withheld": old.withheld}
    same = {"features": options["features"], "precision": "compact", "k": 10, "device": device, **ignored}
    rounded = compute_features(old.xyz, classification=old.classification, **same)
    assert_identical(rounded, {name: expected[name] for name in rounded})


def test_classes_in_parquet(classified, tmp_path):
    source = write_street(tmp_path / "a.laz")
    table, old = pd.read_parquet(classified(source, format="parquet").outputs[0]), laspy.read(source)
    assert np.array_equal(table["classification"], classify_points(old.xyz, None, old)["classification"])


def test_classes_do_not_depend_on_the_cut(classified, real_device, model, tmp_path):
    """The tiles have offsets of their own, and one roof spans three of them."""
    steps, classes = street(6000, size=200)
    piece_of = np.digitize(steps[:, 0], [5000, 5070, 17_000]) * 2 + (steps[:, 1] > 13_050)
    rows = [np.flatnonzero(piece_of == piece) for piece in range(8)]
    shifts = [np.array([37, -1205, 3]) * number for number in range(8)]
    paths = [
        write_las(tmp_path / "in" / f"{n}.laz", steps[own] - shift, classes[own], offset=shift / 100 + (7e5, 66e5, 0))
        for n, (own, shift) in enumerate(zip(rows, shifts, strict=True))
    ]
    options = {"confidence": True, "features": "is_ground,height_above_surface,above_lowest_27m", "device": real_device}
    assert classified(paths, model=model, **options).ok
    tiles, order = [laspy.read(path) for path in paths], np.argsort(np.concatenate(rows))
    names = ("classification", "withheld", "number_of_returns")
    fields = {name: np.concatenate([np.asarray(las[name]) for las in tiles])[order] for name in names}
    whole = classify_points(steps / 100 + (7e5, 66e5, 0), model, fields, **options)
    assert_tiles_equal(whole, paths, rows, tmp_path / "out")


def test_a_small_gpu_gives_the_same_classes(classified, gpu, model, tmp_path):
    source = write_street(tmp_path / "a.laz", 5)
    small = classified(source, tmp_path / "small", gpu, model=model, vram_limit="32MB")
    assert "rasters were computed on the CPU" in str(small)
    assert small.outputs[0].read_bytes() == classified(source, device=gpu, model=model).outputs[0].read_bytes()


def test_arrays_on_the_gpu_stay_there(gpu, model, tmp_path):
    import cupy

    las = laspy.read(write_street(tmp_path / "a.laz", 5))
    fields = {"number_of_returns": np.array(las.number_of_returns)}
    found = classify_points(cupy.asarray(las.xyz), model, fields, device=gpu)["classification"]
    assert np.array_equal(found.get(), classify_points(las.xyz, model, fields, device=gpu)["classification"])


def test_the_report_scores_against_labels(classified, model, tmp_path):
    metrics = pytest.importorskip("sklearn.metrics")
    source = write_street(tmp_path / "a.laz", 5)
    report, old = classified(source, model=model), laspy.read(source)
    scored = ~np.asarray(old.withheld, bool) & (old.classification != 7)
    pairs = old.classification[scored], laspy.read(report.outputs[0]).classification[scored]
    assert report.scores["confusion"] == metrics.confusion_matrix(*pairs).tolist()
    assert np.allclose(list(report.scores["iou"].values()), 100 * metrics.jaccard_score(*pairs, average=None))
    assert report.scores["mean_iou"] > 90 and "Mean IoU" in str(report) and "6 building" in str(report)


def test_labels_do_not_reach_the_model(classified, model, tmp_path):
    las = laspy.read(source := write_street(tmp_path / "a.laz", 5))
    las.classification[:], las.withheld = 1, np.zeros(len(las), bool)
    las.write(tmp_path / "raw.laz")
    raw = classified(tmp_path / "raw.laz", tmp_path / "from-raw", model=model)
    labelled = laspy.read(classified(source, model=model, keep_classes="").outputs[0])
    given = ~np.asarray(labelled.withheld, bool)
    assert np.array_equal(laspy.read(raw.outputs[0]).classification[given], labelled.classification[given])
    assert raw.scores is None and "Classes given: 2 ground" in str(raw) and "IoU" not in str(raw)


def test_resuming_goes_by_the_models_content(classified, model, run, tmp_path):
    source = write_street(tmp_path / "a.laz", 5, 500)
    (output,) = classified(source, model=model).outputs
    assert len(Raw(output).provenance()["settings"]["model"]) == 16
    assert classified(source, model=shutil.copy(model, tmp_path / "copy")).tiles[0]["status"] == "kept"
    for other in (lambda: classified(source), lambda: classified(source, model=model, into="c"), lambda: run(source)):
        with pytest.raises(RequestError, match="made with other settings"):
            other()


def test_a_model_whose_file_was_replaced_is_refused(model, tmp_path):
    first = Model.load(shutil.copy(model, tmp_path / "m"))
    description, forest = unpack_model(model.path.read_bytes(), "m")
    first.path.write_bytes(pack_model(description | {"density": 1.0}, forest))
    with pytest.raises(RequestError, match="has been replaced since"):
        classify_points(np.zeros((5, 3)), first, {"number_of_returns": np.ones(5)})


def test_a_survey_of_another_density_gets_a_warning(classified, model, tmp_path):
    assert "density" not in str(classified(write_street(tmp_path / "a.laz", 5), model=model))
    assert "more than 3 times lower" in str(classified(write_street(tmp_path / "b.laz", 5, 500), model=model))


def test_what_a_point_format_lacks_is_refused_at_once(classified, client, tmp_path):
    source = write_street(tmp_path / "rgb.laz", point_format=7)
    model = train(source, tmp_path / "m", classes="2,64=5+6", fields="red", client=client, **SMALL)
    with pytest.raises(RequestError, match=r"needs red, and a.laz has point format 6"):
        classified(write_street(tmp_path / "a.laz"), model=model)
    with pytest.raises(RequestError, match=r"class 64, and b.laz has point format 3.*--into"):
        classified(old := write_street(tmp_path / "b.laz", point_format=3), model=model)
    with pytest.raises(RequestError, match="needs each point's red"):
        classify_points(np.zeros((5, 3)), model, {"number_of_returns": np.ones(5)})
    assert not (tmp_path / "out").exists()
    assert laspy.read(classified(old, model=model, into="class").outputs[0])["class"].max() == 64


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"confidence": True}, "gives no confidence"),
        ({"into": "Intensity"}, "standard field"),
        ({"into": "planarity", "features": "planarity"}, "name of a feature"),
        ({"into": "my class"}, "letters, digits"),
        ({"ground_classes": 2}, "option of `submit`"),
        ({"model": "absent.model"}, "absent.model cannot be read"),
        ({"model": __file__}, "not a lidar-dask model"),
    ],
)
def test_wrong_requests(classified, labelled, options, words):
    with pytest.raises(RequestError, match=words):
        classified(labelled, **options)


def test_fields_that_are_not_named_numbers(model):
    xyz, column = np.zeros((5, 3)), np.ones(5, np.uint8)
    for fields in (column, pd.Series(column), list(column), 3):
        with pytest.raises(RequestError, match="must give columns by name"):
            classify_points(xyz, None, fields)
    plain = pd.DataFrame({"number_of_returns": column, "classification": 7 * column})
    for fields in (plain, plain.to_records()):
        assert (classify_points(xyz, model, fields, device="cpu")["classification"] == 7).all()


def test_options_of_one_command_in_another(classified, labelled, model):
    with pytest.raises(RequestError, match="option of `classify`"):
        submit(labelled, model=model)
    with pytest.raises(RequestError, match="model's own neighbourhoods"):
        classified(labelled, model=model, k=30)


def test_the_gpu_decodes_just_the_layer_of_each_field(gpu, tmp_path):
    executor = FeatureComputer(device=gpu)._executor
    tile = InputTile.read(executor, Meter(), str(write_las(tmp_path / "a.laz", *street(70), point_format=8)), None)
    las = laspy.read(tmp_path / "a.laz")
    with executor.engine.session(Meter(), Demand(1 << 26, 1 << 26)) as session:
        for name in standard_fields(tile.source.header):
            reader = RecordReader(session, tile, [name])
            records = reader.read(slice(0, 70))
            assert np.array_equal(session.to_host(reader.field(records, name)), las[name]), name
            assert (len(set(session.to_host(reader.field(records, "user_data")))) > 4) == (name == "user_data")


def test_a_class_column_alone_in_several_chunks(classified, tmp_path):
    source = rechunk(write_las(tmp_path / "a.laz", *street(2000), point_format=6), [900, 1100])
    column = laspy.read(classified(source, into="c", keep_classes="none").outputs[0])["c"]
    plain = classified(source, keep_classes="none", overwrite=True).outputs[0]
    assert np.array_equal(column, laspy.read(plain).classification) and {1, 2} <= set(column)


def test_a_picture_of_the_classes(classified, labelled, tmp_path, monkeypatch):
    report = classified(labelled / "0.laz", into="guess")
    assert [entry.get_text() for entry in report.plot().axes[0].get_legend().get_texts()][:2] == [
        "1 unclassified",
        "2 ground",
    ]
    monkeypatch.chdir(tmp_path)
    assert main(["plot", "out"]) == 0 and matplotlib.image.imread("out_guess.png").std() > 0.1
    assert json.loads((tmp_path / "out" / "_report.json").read_text())["tiles"][0]["class_points"]["2"] > 1000


def test_a_picture_names_merged_vegetation_and_reads_a_file_in_pieces(classified, model, tmp_path, monkeypatch):
    def legend(figure):
        return [entry.get_text() for entry in figure.axes[0].get_legend().get_texts()]

    source = rechunk(write_street(tmp_path / "a.laz", 5), [1000] * 3)
    report = classified(source, model=model)
    monkeypatch.setattr("lidar_dask.plot.points_per_call", lambda: 1000)
    monkeypatch.setattr("lidar_dask.plot.POINTS_PER_READ", 1000)
    assert "5 vegetation" in legend(figure := report.plot()) and "3,000 points" in figure.axes[0].get_title()
    assert "5 high vegetation" in legend(draw([str(source)], None))


def test_the_gpu_decodes_a_tile_once_to_classify_it(classified, gpu, model, labelled, monkeypatch):
    from lidar_dask.engines.gpu.coding import decoding

    decoded, real = [], decoding.decode_points
    monkeypatch.setattr(decoding, "decode_points", lambda *arguments: decoded.append(1) or real(*arguments))
    monkeypatch.setattr(decoding, "decode_records", None)
    assert classified(labelled / "0.laz", device=gpu, model=model, chunk_size=250).ok and decoded == [1]


def test_vegetation_is_split_by_height(classified, device, model, tmp_path):
    source, options = write_street(tmp_path / "a.laz", 5, 1500), {"model": model, "device": device}
    whole = classified(source, tmp_path / "whole", **options)
    split = classified(source, vegetation_heights="6,8", features="height_above_surface", **options)
    before, after = (laspy.read(report.outputs[0]) for report in (whole, split))
    is_split = (before.classification == 5) & ~np.asarray(before.withheld, bool)
    expected = np.where(is_split, 3 + np.digitize(after["height_above_surface"], [6, 8]), before.classification)
    assert np.array_equal(after.classification, expected) and {3, 4, 5} <= set(expected)
    assert split.scores == whole.scores and "3 low vegetation" in str(split) and "5 high vegetation" in str(split)
    with pytest.raises(RequestError, match="splits a model's vegetation"):
        classified(source, vegetation_heights="6,8")


def test_a_section_shows_the_points_along_its_line(labelled, tmp_path, monkeypatch, capsys):
    las, ends = laspy.read(labelled / "0.laz"), [700_000, 6_600_000, 700_030, 6_600_030]
    x, y = np.asarray(las.x) - ends[0], np.asarray(las.y) - ends[1]
    inside = (np.abs(x - y) / 2**0.5 <= 30 * 2**0.5 / 200) & (x + y >= 0) & (x + y <= 60)
    dots = np.vstack([each.get_offsets() for each in draw_section([str(labelled)], None, ends).axes[0].collections])
    assert (
        np.allclose(np.sort(dots, axis=0), np.sort(np.c_[(x + y) / 2**0.5, las.z][inside], axis=0)) and len(dots) > 20
    )
    monkeypatch.chdir(tmp_path)
    command = ["plot", str(labelled / "0.laz"), "--feature", "intensity", "--section"]
    assert main([*command, ",".join(map(str, ends))]) == 0 and (tmp_path / "0_intensity_section.png").exists()
    for wrong, words in (("0,0,5,5", "No point lies within"), ("1,2,1,2", "two different points"), ("a", "x0,y0")):
        assert main([*command, wrong]) == 2 and words in capsys.readouterr().err
