"""Units, projections and datums: every tile's features are those of its scene in metres on the ground."""

import numpy as np
import pyproj
import pytest

from lidar_dask import RequestError, compute_features
from lidar_dask.formats.crs.identity import vertical_datums_differ

from ..clouds import columns_of
from ..georeferenced import US_FOOT, UTM, assert_true_slope, projected, slope, wkt_of, write_tile
from ..lasfiles import Raw, patch
from ..reference import assert_identical

SLOPE = slope()
FEET_UP = (SLOPE + UTM) / [1, 1, US_FOOT]
ALL_FEET = (SLOPE + np.array([1_850_000, 600_000, 100])) / US_FOOT  # in California's zone 3
ESRI_HEIGHTS = 'VERTCS["NAVD_1988",VDATUM["North_American_Vertical_Datum_1988"],PARAMETER["Direction",1.0],UNIT[{}]]'


@pytest.mark.parametrize(
    ("code", "place", "records"),
    [
        (3857, (-122.3, 47.6), {"wkt": wkt_of(3857)}),
        (3857, (18, 69), {"wkt": wkt_of(3857, "WKT1_ESRI")}),
        (3857, (151, -33), {"keys": {1024: 1, 3072: 3857}, "point_format": 1}),
        (3395, (-80, 26), {"wkt": wkt_of(3395, "WKT2_2019")}),
        (4087, (10, 50), {"wkt": wkt_of(4087)}),  # true along y, and half as long again along x
        (3031, (0, -89), {"wkt": wkt_of(3031)}),  # too small
    ],
)
def test_a_distorting_projection(run, device, tmp_path, code, place, records):
    source = write_tile(tmp_path / "a.laz", projected(SLOPE, code, *place), **records)
    report = run(patch(source, 179, "<4d", 0, 0, 0, 0), device=device)  # so only the points say where it lies
    assert_true_slope(report.outputs[0], SLOPE)
    assert "corrected to metres on the ground" in str(report)
    assert run(source).tiles[0]["status"] == "kept"


def test_the_halo_reaches_as_far_on_the_ground(run, device, tmp_path):
    local = slope(150, size=(120, 30))  # so sparse that neighbourhoods are cut off at 10 m
    xyz, west = np.round(projected(local, 3857, 18, 62), 3), local[:, 0] < 55
    keep = west | (local[:, 0] > 61)  # a gap of more than 10 m on the map
    xyz, west = xyz[keep], west[keep]
    parts = [write_tile(tmp_path / "in" / f"{i}.laz", xyz[own], wkt_of(3857)) for i, own in enumerate((west, ~west))]
    options = {"device": device, "features": "minimal,neighbor_count"}
    (whole,) = run(write_tile(tmp_path / "whole.laz", xyz, wkt_of(3857)), tmp_path / "whole", **options).outputs
    report = run(parts, **options)
    expected = columns_of(whole, report.to_dict()["columns"])
    assert report.tiles[0]["halo_points"] > 0
    assert_identical({name: values[west] for name, values in expected.items()}, columns_of(report.outputs[0], expected))


def test_a_slight_distortion_or_a_wrong_crs_changes_nothing(run, tmp_path):
    slight, wrong = np.round(projected(SLOPE, 3857, 30, 8), 3), np.round(SLOPE + 3e6, 3)
    sources = [
        write_tile(tmp_path / "a.laz", slight, wkt_of(3857)),
        write_tile(tmp_path / "b.laz", wrong, wkt_of(25832)),
    ]
    report = run(sources)
    for xyz, output in zip((slight, wrong), report.outputs, strict=True):
        expected = compute_features(xyz, device="cpu")
        assert_identical(expected, columns_of(output, expected))
    assert report.tiles[0]["notes"] == [] and "far outside the area" in report.tiles[1]["notes"][0]


def test_europes_grid_far_from_its_centre_gets_a_note(run, tmp_path):
    report = run(write_tile(tmp_path / "a.laz", projected(SLOPE, 3035, -9.1, 38.7), wkt_of(3035)))
    assert report.ok and "skews right angles" in str(report)


@pytest.mark.parametrize("shift", [0, 1])
def test_a_record_of_zeros_does_not_move_the_tile(run, device, tmp_path, shift):
    """In the table of cells, which wraps around, the stray falls among the real points."""
    xyz = SLOPE + np.array([30, 137, 0]) * 256 * 2**14 * 0.01 + [1, 1 + shift * 500, 0]
    path = write_tile(tmp_path / "a.laz", np.vstack([xyz, [0, 0, 0]]), wkt_of(3857), scale=0.01)
    assert run(path, device=device).tiles[0]["frame"]["ground_scale"] == pytest.approx([1.43, 1.436], abs=0.005)


def test_one_state_plane_in_feet_and_in_metres(run, tmp_path):
    xyz, west = SLOPE + np.array([600_000, 200_000, 100]), SLOPE[:, 0] < 9
    feet, metres = tmp_path / "a.laz", tmp_path / "b.laz"
    tiles = [write_tile(feet, xyz[west] / US_FOOT, wkt_of(2264)), write_tile(metres, xyz[~west], wkt_of(32119))]
    assert halo_sizes(run(tiles)) == [1, 1]


def test_a_crs_that_is_given_back_clears_the_mark(run, tmp_path):
    west = SLOPE[:, 0] < 9
    tile = write_tile(tmp_path / "a.laz", ALL_FEET[west], wkt_of(2227))
    for crs, marks in ((None, ["b.laz"]), (wkt_of(2227), [])):
        context = write_tile(tmp_path / "survey" / "b.laz", ALL_FEET[~west], crs)
        assert run(tile, context=context).tiles[0]["missing_neighbors"] == marks


def test_a_projection_that_shears_is_refused(run, tmp_path):
    source = write_tile(tmp_path / "a.laz", projected(SLOPE, "ESRI:54008", 60, 50), wkt_of("ESRI:54008"))
    assert "distorts angles" in run(source).failed[0]["error"]


@pytest.mark.parametrize("records", [{"wkt": wkt_of(4978)}, {"keys": {1024: 3}}, {"keys": {1024: 3, 2048: 4326}}])
@pytest.mark.parametrize("bounds", ["right", "zeroed"])
def test_geocentric_coordinates_are_refused(run, tmp_path, records, bounds):
    source = write_tile(tmp_path / "a.laz", SLOPE + np.array([-2_302_337, -3_641_955, 4_687_015]), **records)
    report = run(source if bounds == "right" else patch(source, 179, "<6d", *[0] * 6))
    assert "geocentric" in report.failed[0]["error"] and "Reproject" in report.failed[0]["error"]


def _inside(wkt, part):
    return f"{wkt[:-1]},{part}]"


@pytest.mark.parametrize(
    ("xyz", "records", "noted"),
    [
        (FEET_UP, {"wkt": f"{wkt_of(26910)},{wkt_of(6360)}"}, ""),
        (FEET_UP, {"wkt": _inside(wkt_of(26910), wkt_of(6360))}, ""),
        (FEET_UP, {"wkt": wkt_of(26910, "WKT1_ESRI") + "," + ESRI_HEIGHTS.format('"Foot_US",0.3048006096012192')}, ""),
        (FEET_UP, {"wkt": _inside(wkt_of(26910), ESRI_HEIGHTS.format('"US survey foot",1.0'))}, "the name wins"),
        (ALL_FEET, {"wkt": wkt_of(2227).replace("0.304800609601219", "1.0")}, "the name wins"),
        (SLOPE + UTM, {"keys": {1024: 1, 3072: 32767, 3075: 7, 3076: 9001}}, "Mercator projection of their own"),
        (ALL_FEET * [1, 1, US_FOOT], {"wkt": _inside(wkt_of(2227), wkt_of(5703))}, ""),
        (SLOPE + UTM, {"wkt": wkt_of(26910), "keys": {3072: 2227, 4096: 6360}}, "header chooses the WKT"),
        (SLOPE + UTM, {"wkt": wkt_of(26910), "keys": {3072: 2227, 3076: 9003}}, "header chooses the WKT"),
        (ALL_FEET, {"wkt": wkt_of(26910), "keys": {3072: 2227}, "wkt_bit": False}, "chooses the GeoTIFF keys"),
        (ALL_FEET, {"wkt": wkt_of(2227), "wkt_bit": False}, ""),
        (ALL_FEET, {"wkt": wkt_of(2227), "keys": {1024: 1, 3072: 32767}, "wkt_bit": False}, ""),
        (ALL_FEET, {"wkt": "PROJCS[oops", "keys": {3072: 2227}}, ""),
        (ALL_FEET, {"wkt": 'LOCAL_CS["unknown",UNIT["metre",1]]', "keys": {3072: 2227}}, ""),
        (SLOPE + UTM, {"wkt": wkt_of(4978)}, "says geocentric and the coordinates cannot be"),
    ],
)
def test_units_from_the_records(run, device, tmp_path, xyz, records, noted):
    report = run(write_tile(tmp_path / "a.laz", xyz, **records), device=device)
    assert_true_slope(report.outputs[0], SLOPE)
    assert [noted in note for note in report.tiles[0]["notes"]] == [True] * bool(noted)


def test_two_units_for_files_and_arrays(run, device, tmp_path):
    report = run(write_tile(tmp_path / "a.laz", FEET_UP, keys={3072: 26910}), device=device, units="m,us-ft")
    assert_true_slope(report.outputs[0], SLOPE)
    assert report.tiles[0]["frame"] == {
        "crs": "NAD83 / UTM zone 10N",
        "epsg": 26910,
        "vertical_datum": None,
        "units": ["m", "us-ft"],
        "units_from": "option",
        "ground_scale": [1, 1],
    }
    assert compute_features(FEET_UP, units="m,us-ft", device=device)["normal_z"] == pytest.approx(0.5**0.5, abs=1e-4)
    with pytest.raises(RequestError, match="horizontal and then the vertical"):
        compute_features(FEET_UP, units="m,m,ft")


def halves(folder, first, second, xyz=SLOPE + UTM):
    west = SLOPE[:, 0] < 9
    return [write_tile(folder / "a.laz", xyz[west], **first), write_tile(folder / "b.laz", xyz[~west], **second)]


def halo_sizes(report):
    return [len(Raw(output).provenance()["neighbors"]) for output in report.outputs]


@pytest.mark.parametrize(
    "records",
    [
        [{"wkt": wkt_of("EPSG:6339+5703")}, {"wkt": wkt_of("EPSG:6339+5773")}],
        [{"keys": {3072: 6339, 4096: 5103}}, {"wkt": f"{wkt_of(6339)},{wkt_of(5773)}"}],
    ],
)
def test_vertical_datums_that_differ(run, tmp_path, records):
    report = run(halves(tmp_path, *records))
    assert all("EGM96 geoid and North American Vertical Datum 1988" in tile["notes"][0] for tile in report.tiles)
    assert str(report).count("vertical datums") == 1


def test_one_vertical_datum_in_many_spellings():
    spellings = ["North American Vertical Datum 1988", "North_American_Vertical_Datum_of_1988", "NAVD88", "unknown", ""]
    spellings += ["NAVD_1988", "NAVD88 - Geoid12B (US Feet)"]
    assert not vertical_datums_differ("DHHN2016", "Deutsches Haupthoehennetz 2016")
    assert not vertical_datums_differ("NGF-IGN69", "Nivellement General de la France - IGN69")
    assert not any(vertical_datums_differ(one, other) for one in spellings for other in spellings)
    assert vertical_datums_differ("NAVD88", "National Geodetic Vertical Datum 1929")


@pytest.mark.parametrize("records", [lambda code: {"keys": {3072: code}}, lambda code: {"wkt": wkt_of(code)}])
def test_one_crs_under_two_codes(run, tmp_path, records):
    report = run(halves(tmp_path, records(25832), records(3044), SLOPE + UTM + [0, 1e6, 0]))
    assert halo_sizes(report) == [1, 1] and "Note" not in str(report)


def test_standard_parallels_in_either_order(run, tmp_path):
    wkt = (
        wkt_of(2154, "WKT1_ESRI")
        .replace("Parallel_1", "x")
        .replace("Parallel_2", "Parallel_1")
        .replace('_x"', '_Parallel_2"')
    )
    assert halo_sizes(run(halves(tmp_path, {"wkt": wkt}, {"keys": {3072: 2154}}))) == [1, 1]


@pytest.mark.parametrize(("codes", "north"), [((26912, 6341), 0), ((2154, 9794), 2_600_000)])
def test_realisations_of_one_datum_can_be_joined(run, tmp_path, codes, north):
    tiles = halves(tmp_path, *({"wkt": wkt_of(code)} for code in codes), SLOPE + UTM + [0, north, 0])
    report = run(tiles)
    assert [tile["missing_neighbors"] for tile in report.tiles] == [["b.laz"], ["a.laz"]]
    assert str(report).count("--join-datums") == 1 and all(pyproj.CRS(code).name in str(report) for code in codes)
    for join in (True, False):  # without the option again, the better outputs stay
        report = run(tiles, join_datums=join)
        assert halo_sizes(report) == [1, 1] and not any(tile["missing_neighbors"] for tile in report.tiles)


@pytest.mark.parametrize(
    ("xyz", "crs", "units"), [(ALL_FEET, wkt_of(2227), "us-ft"), (FEET_UP, wkt_of("EPSG:26910+6360"), "m,us-ft")]
)
def test_a_tile_that_has_lost_its_crs(run, tmp_path, xyz, crs, units):
    tiles = halves(tmp_path, {"wkt": crs}, {}, xyz)
    report = run(tiles)
    assert report.tiles[0]["missing_neighbors"] == Raw(report.outputs[0]).provenance()["missing"] == ["b.laz"]
    assert "b.laz has no CRS" in str(report) and f"--units {units} --overwrite" in str(report)
    report = run(tiles, units=units, overwrite=True)
    assert halo_sizes(report) == [1, 1] and not any(tile["missing_neighbors"] for tile in report.tiles)


def test_a_lost_crs_among_corrected_tiles(run, tmp_path):
    report = run(halves(tmp_path, {"wkt": wkt_of(3857)}, {}, projected(SLOPE, 3857, 0, 50)))
    assert any("not corrected for the projection" in note for note in report.tiles[1]["notes"])
