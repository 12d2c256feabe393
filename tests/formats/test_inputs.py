"""Each kind of ordinary file, built here, gets its right result."""

import gzip
import io
import os
import struct
import zipfile

import laspy
import laszip
import numpy as np
import pyproj
import pytest

from lidar_dask import RequestError, compute_features
from lidar_dask.bench.octree import write_copc

from ..clouds import columns_of, make_las, street, write_las
from ..lasfiles import Raw, assert_nothing_lost, patch
from ..reference import Reference, assert_close, assert_identical

STEPS, CLASSES = street(400)
US_FOOT = 1200 / 3937


def small(path, **options):
    return write_las(path, STEPS, CLASSES, **options)


def insert(path, at, data, vlrs=0):
    """Inserts bytes before the points of a plain LAS file."""
    old = path.read_bytes()
    path.write_bytes(old[:at] + data + old[at:])
    start, count = struct.unpack_from("<II", old, 96)
    return patch(path, 96, "<II", start + len(data), count + vlrs)


def add_vlr(path, user, number, data):
    return insert(path, Raw(path).start, struct.pack("<2x16sHH32s", user, number, len(data), b"d\xe9j\xe0") + data, 1)


def descriptor(name, kind, options=0, scale=0.0):
    return struct.pack("<2xBB32s4x24s48xd72x", kind, options, name, b"\x07", scale)


def with_spare_bytes(path, count):
    """Extra bytes that no record describes."""
    small(path, extra=[laspy.ExtraBytesParams(f"b{i}", "u1") for i in range(count)])
    path.write_bytes(path.read_bytes().replace(b"LASF_Spec", b"Something"))
    return path


def geo_keys(path, **keys):
    entries = [(int(key[1:]), 0, 1, value) for key, value in keys.items()]
    return add_vlr(path, b"LASF_Projection", 34735, np.array([(1, 1, 0, len(entries)), *entries], "<u2").tobytes())


@pytest.mark.parametrize("point_format", range(11))
@pytest.mark.parametrize(("suffix", "format"), [("las", None), ("laz", None), ("las", "laz"), ("laz", "las")])
def test_every_point_format(run, tmp_path, point_format, suffix, format):
    source = small(tmp_path / f"a.{suffix}", point_format=point_format, extra=[laspy.ExtraBytesParams("old", "i2")])
    before = source.read_bytes()
    (output,) = run(source, format=format).outputs
    assert output.name == f"a.{format or suffix}" and Raw(output).format >> 7 == (output.suffix == ".laz")
    las = assert_nothing_lost(source, output)
    expected = compute_features(STEPS * 0.01, device="cpu")
    assert_identical(expected, {name: las[name] for name in expected})
    assert source.read_bytes() == before


@pytest.mark.parametrize("point_format", [1, 3, 6, 10])
@pytest.mark.parametrize("suffix", ["las", "laz"])
def test_classes_and_withheld_flags_on_each_engine(run, device, tmp_path, point_format, suffix):
    source = small(tmp_path / f"a.{suffix}", point_format=point_format)
    options = {
        "features": "minimal,height_above_ground",
        "ignore_classes": 7,
        "ignore_withheld": True,
        "device": device,
    }
    expected = compute_features(STEPS * 0.01, classification=CLASSES, withheld=laspy.read(source).withheld, **options)
    (output,) = run(source, **options).outputs
    assert_nothing_lost(source, output, 8)
    assert_identical(expected, columns_of(output, expected))


def test_the_host_path_over_several_chunks(run, tmp_path):
    source = write_las(tmp_path / "a.laz", *street(120_001, size=100), point_format=3)
    report = run(source, features="normal_z")
    assert_nothing_lost(source, report.outputs[0], 1)
    assert [count for count, _ in Raw(report.outputs[0]).chunks()[1]] == [50_000, 50_000, 20_001]
    assert (report.tiles[0]["decoder"], report.tiles[0]["encoder"]) == ("host", "host")


def test_several_extra_bytes_records_become_one(run, tmp_path):
    source = with_spare_bytes(tmp_path / "a.las", 11)
    add_vlr(source, b"LASF_Spec", 4, descriptor(b"Deviation", 3, 1))
    add_vlr(source, b"LASF_Spec", 4, descriptor(b"Distance", 6, 8, 0.5) + descriptor(b"pair", 11))
    las = assert_nothing_lost(source, run(source, format="laz").outputs[0])
    assert list(las.point_format.extra_dimension_names)[:5] == [
        "Deviation",
        "Distance",
        "pair",
        "ExtraBytes",
        "normal_x",
    ]


@pytest.mark.parametrize("count", [1, 8, 27, 300])
def test_undescribed_bytes_are_described(run, tmp_path, count):
    source = with_spare_bytes(tmp_path / "a.las", count)
    assert_nothing_lost(source, run(source).outputs[0])


@pytest.mark.parametrize("suffix", ["las", "laz"])
def test_a_feature_that_is_there_is_replaced(run, device, tmp_path, suffix):
    extra = [laspy.ExtraBytesParams(*own) for own in (("first", "u2"), ("Planarity", "f8"), ("last", "u1"))]
    source = small(tmp_path / f"a.{suffix}", extra=extra)
    report = run(source, features="planarity", device=device)
    old, new = laspy.read(source), laspy.read(report.outputs[0])
    assert list(new.point_format.extra_dimension_names) == [
        "first",
        "last",
        "planarity",
    ] and "replaced: Planarity" in str(report)
    assert np.array_equal(new["first"], old["first"]) and np.array_equal(new["last"], old["last"])
    assert_identical(
        compute_features(STEPS * 0.01, features="planarity", device=device), {"planarity": new["planarity"]}
    )
    again = run(report.outputs[0], tmp_path / "again", features="planarity", device=device)
    assert np.array_equal(Raw(again.outputs[0]).records(), Raw(report.outputs[0]).records())


def test_no_range_is_claimed_and_the_settings_are_recorded(run, tmp_path):
    raw = Raw(run(small(tmp_path / "a.laz"), k=12).outputs[0])
    assert set(raw.payloads(b"LASF_Spec", 4)[0][3::192]) == {0}
    assert raw.provenance()["settings"]["k"] == [12] and raw.provenance()["size"] == len(raw.data)


@pytest.mark.parametrize("format", ["las", "laz"])
def test_odd_headers(run, tmp_path, format):
    old = small(tmp_path / "old.las", point_format=1)
    patch(old, 24, "<BB32s", 1, 0, b"Soci\xe9t\xe9 \xc3\xa9")
    insert(add_vlr(old, b"vendor", 7, b"anything"), Raw(old).start, b"\xdd\xcc")
    new = insert(small(tmp_path / "new.las"), 375, bytes(18))
    patch(patch(new, 25, "B", 5), 94, "<H", 393)
    miscounted = patch(small(tmp_path / "miscounted.las"), 100, "<I", 3)
    las = make_las(STEPS, crs=2154)
    las.header.global_encoding.wkt = False
    las.evlrs = laspy.vlrs.vlrlist.VLRList(
        [laspy.VLR("big", 1, "", bytes(range(256)) * 300), laspy.VLR("more", 2, "", b"x")]
    )
    las.write(extended := tmp_path / "extended.laz")
    sources = [old, new, miscounted, extended]
    report = run(sources, halo=False, format=format)
    assert report.ok, report
    for source, output in zip(sources, report.outputs, strict=True):
        assert_nothing_lost(source, output)


def test_waveform_data_keeps_its_pointer(run, tmp_path):
    source = small(tmp_path / "a.las", point_format=4)
    waves = struct.pack("<2x16sHQ32s", b"LASF_Spec", 65535, 5, b"") + b"waves"
    patch(source, 227, "<Q", source.stat().st_size).write_bytes(source.read_bytes() + waves)
    data = run(source, format="laz").outputs[0].read_bytes()
    assert data[struct.unpack_from("<Q", data, 227)[0] :] == waves


def test_laz_that_only_laszip_reads(run, device, tmp_path):
    newer = insert(small(tmp_path / "plain.las", point_format=7), 375, bytes(18))
    raw = Raw(patch(patch(newer, 25, "B", 5), 94, "<H", 393))
    with open(tmp_path / "v4.laz", "w+b") as file:
        writer = laszip.LasZipper(file, raw.data[: raw.start])
        writer.compress(raw.records().reshape(-1))
        writer.done()
    assert Raw(tmp_path / "v4.laz").payloads(b"laszip encoded", 22204)[0][-2:] == b"\x04\x00"

    raw = Raw(small(unchunked := tmp_path / "unchunked.laz", point_format=1))
    (settings,) = raw.payloads(b"laszip encoded", 22204)
    unchunked.write_bytes(raw.data[: raw.start].replace(settings, b"\x01" + settings[1:]) + raw.chunks()[1][0][1])
    for source in (tmp_path / "v4.laz", unchunked):
        report = run(source, device=device)
        assert report.tiles[0]["decoder"] == "host"
        assert_nothing_lost(source, report.outputs[0])


def test_a_chunk_table_found_from_the_end(run, tmp_path):
    raw = Raw(source := small(tmp_path / "a.laz"))
    patch(source, raw.start, "<q", -1).write_bytes(source.read_bytes() + raw.data[raw.start : raw.start + 8])
    assert_nothing_lost(source, run(source).outputs[0])


def test_what_is_not_copc_is_not_called_copc(run, tmp_path):
    write_copc(make_las(STEPS), broken := tmp_path / "broken.copc.laz", 100)
    patch(broken, 375 + 54 + 40, "<Q", 5)
    report = run([broken, small(tmp_path / "plain.copc.laz")], halo=False)
    assert [path.name for path in report.outputs] == ["broken.laz", "plain.laz"] and "not COPC" in str(report)
    assert_nothing_lost(broken, report.outputs[0])
    assert b"copc\0" not in report.outputs[0].read_bytes()


def _zip():
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("a.laz", "x")
    return data.getvalue()


@pytest.mark.parametrize(
    ("suffix", "spoil", "cause"),
    [
        ("las", lambda data: data[:-40], "promises 400 points, and the file holds 398"),
        ("laz", lambda data: data[:-400], "chunk table"),
        ("laz", lambda data: data[:100], "inside its header"),
        ("las", lambda data: data[:247] + bytes(8) + data[255:], "not finished"),
        ("laz", lambda data: data[:247] + bytes(8) + data[255:], "counts no points"),
        ("laz", lambda data: data[:247] + struct.pack("<Q", 399) + data[255:], "do not match"),
        ("laz", lambda data: b"", "empty"),
        ("laz", lambda data: b"\n<!DOCTYPE html><title>404</title>", "HTML"),
        ("laz", lambda data: _zip(), "ZIP archive"),
        ("laz", gzip.compress, "gzip"),
    ],
)
def test_a_bad_tile_fails_alone(run, tmp_path, suffix, spoil, cause):
    good = small(tmp_path / "good.laz")
    bad = write_las(tmp_path / f"bad.{suffix}", STEPS + np.array([3000, 0, 0]))
    whole = bad.read_bytes()
    bad.write_bytes(spoil(whole))
    report = run([good, bad])
    assert [tile["status"] for tile in report.tiles] == ["done", "failed"] and not report.ok
    assert cause in report.failed[0]["error"] and f"Failed: {bad.name}" in str(report)
    assert "lack" in str(report) and (
        len(bad.read_bytes()) < 1000 or cause == "gzip" or report.tiles[0]["missing_neighbors"] == [bad.name]
    )
    bad.write_bytes(whole)
    assert [tile["status"] for tile in run([good, bad]).tiles] == ["done", "done"]


@pytest.mark.parametrize("suffix", ["las", "laz"])
def test_a_count_that_is_too_low_loses_no_points_in_silence(run, tmp_path, suffix):
    source = patch(small(tmp_path / f"a.{suffix}", point_format=3), 107, "<I", 100)
    source.write_bytes(source.read_bytes() + b"end")
    assert "100 points" in run(source).failed[0]["error"]


def test_heights_outside_the_header_are_warned_of(run, device, tmp_path):
    source = small(tmp_path / "a.laz")
    assert "lie outside" not in str(run(source, tmp_path / "sound", device=device))
    assert "or the file is damaged" in str(run(patch(source, 211, "<d", 5.0), device=device))


def test_keys_that_contradict_or_say_degrees(run, tmp_path):
    heights = geo_keys(small(tmp_path / "a.las", point_format=1), k3072=2154, k4096=6360, k4099=9001)
    degrees = geo_keys(small(tmp_path / "b.las", point_format=1, scale=1e-7, offset=(2, 48, 0)), k1024=2, k2048=32767)
    report = run([heights, degrees])
    assert "For heights the CRS says us-ft" in str(report) and "Reproject" in report.tiles[1]["error"]


def _in_feet(tmp_path):
    compound = pyproj.crs.CompoundCRS("m and ft", ["EPSG:2991", "EPSG:6360"]).to_wkt()
    return {
        "wkt": (small(tmp_path / "wkt.laz", crs=2992), [0.3048] * 3, {}),
        "code": (geo_keys(small(tmp_path / "code.las", point_format=1), k3072=2229), [US_FOOT] * 3, {}),
        "key": (geo_keys(small(tmp_path / "key.las", point_format=1), k3072=26995, k3076=9003), [US_FOOT] * 3, {}),
        "height key": (geo_keys(small(tmp_path / "z.las", point_format=1), k3072=2154, k4099=9002), [1, 1, 0.3048], {}),
        "compound": (small(tmp_path / "compound.laz", crs=compound), [1, 1, US_FOOT], {}),
        "flag": (geo_keys(small(tmp_path / "flag.las", point_format=1), k3076=9001), [0.3048] * 3, {"units": "ft"}),
    }


@pytest.mark.parametrize("kind", ["wkt", "code", "key", "height key", "compound", "flag"])
def test_feet_give_the_features_of_the_scene_in_metres(run, device, tmp_path, kind):
    source, unit, options = _in_feet(tmp_path)[kind]
    report = run(source, device=device, features="full", **options)
    points = np.arange(0, 400, 5)
    expected = Reference(STEPS, np.multiply(unit, 0.01), CLASSES).features(points)
    assert_close(columns_of(report.outputs[0], report.to_dict()["columns"]), expected, points)
    assert ("wins" in str(report)) == (kind in ("key", "flag"))


def test_no_crs_is_said_once(run, tmp_path):
    report = run(
        [small(tmp_path / "a.las"), add_vlr(small(tmp_path / "b.las"), b"LASF_Projection", 2112, b"PROJCS[oops")],
        halo=False,
    )
    assert report.ok and str(report).count("metres are assumed") == 1


def test_degrees(run, device, tmp_path):
    report = run(
        [
            small(tmp_path / "true.laz", crs=4326, scale=1e-7, offset=(2, 48, 0)),
            small(tmp_path / "false.laz", crs=4326),
        ],
        device=device,
    )
    assert "Reproject" in report.tiles[0]["error"] and "says degrees" in report.tiles[1]["notes"][0]


@pytest.mark.parametrize("suffix", ["las", "laz"])
def test_empty_tiny_and_extreme_tiles(run, device, tmp_path, suffix):
    corners = np.array([[-(2**31)] * 3, [2**31 - 1] * 3])
    clouds = {"none": STEPS[:0], "one": STEPS[:1], "spot": np.zeros((70, 3)), "int32": np.concatenate([STEPS, corners])}
    sources = [
        write_las(tmp_path / f"{name}.{suffix}", steps, offset=(1e7 * i, 0, 0))
        for i, (name, steps) in enumerate(clouds.items())
    ]
    report = run(sources, device=device)
    none, one, spot, wide = (assert_nothing_lost(*pair) for pair in zip(sources, report.outputs, strict=True))
    assert len(none) == 0 and np.isnan(one.planarity).all() and np.isnan(spot.density).all()
    assert "larger --radius" in str(report)
    expected = compute_features(STEPS * 0.01, device=device)
    assert_identical(expected, {name: wide[name][:400] for name in expected})


@pytest.mark.parametrize("scale", [1e-6, 2e-8, (0.001, 0.001, 0.00001), -0.01])
def test_fine_and_unequal_scales(run, device, tmp_path, scale):
    steps = np.rint(STEPS[STEPS[:, 2] < 3000] * 0.01 / np.array(scale)) + np.random.default_rng(0).integers(0, 9, 3)
    source = patch(write_las(tmp_path / "a.laz", steps, offset=(0, 0, 0)), 131, "<3d", *np.broadcast_to(scale, 3))
    report, points = run(source, device=device), np.arange(0, len(steps), 5)
    expected = Reference(steps * np.sign(scale), np.abs(scale)).features(points, full=False)
    assert_close(columns_of(report.outputs[0], report.to_dict()["columns"]), expected, points)


def test_awkward_names(run, tmp_path):
    names = ["Tuile é [1] (copie).LAZ", "really laz.las", os.fsdecode(b"latin\xe9.laz"), "\x1b[31m<b>red.laz"]
    folder = tmp_path / "a [b]"
    data = small(folder / "t.laz").read_bytes()
    (folder / "t.laz").rename(folder / "._resource-fork.laz")
    for name in names:
        (folder / name).write_bytes(data)
    report = run([folder, folder / names[0], str(tmp_path / "a*" / "*.LAZ")], halo=False)
    assert report.ok and sorted(path.name for path in report.outputs) == sorted(
        [names[0], "really laz.laz", *names[2:]]
    )
    assert "\x1b" not in str(report) and "<b>" not in report._repr_html_()


def test_clashing_names_are_refused_before_anything_runs(run, tmp_path):
    sources = [small(tmp_path / folder / "a.laz") for folder in ("one", "two")]
    with pytest.raises(RequestError, match="would both become"):
        run(sources)
    with pytest.raises(RequestError, match="is one of the inputs"):
        run(sources[0], tmp_path / "one", overwrite=True)
    with pytest.raises(RequestError, match="names no LAS or LAZ file"):
        run(tmp_path / "*.laz")
    assert not (tmp_path / "out").exists()
