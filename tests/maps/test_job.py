"""The raster job: its files, resuming, refusals, and odd tiles."""

import json
import shutil
import subprocess

import laspy
import matplotlib.image
import numpy as np
import pyproj
import pytest
import rasterio

from lidar_dask import Report, RequestError, raster, submit
from lidar_dask.cli import main
from lidar_dask.maps import vrt
from lidar_dask.maps.geotiff import Sheet

from ..processes import cli
from ..servers import seaweed
from . import reference
from .scenes import CORNER, assert_same_mosaics, cells_of, landscape, write_quarters, write_tile

SCENE = landscape(0, count=3000)


@pytest.fixture
def tiles(tmp_path):
    return write_quarters(tmp_path / "in", SCENE)


def statuses(report):
    return [tile["status"] for tile in report.tiles]


def test_the_files_say_where_they_lie_and_how_they_were_made(make, tmp_path):
    tile = write_tile(tmp_path / "a <&> é.laz", SCENE, crs="EPSG:2154+5720")
    report = make(tile, products="dtm,class", cell=2, nodata=-999999, grid_origin="centres")
    assert report.outputs == [tmp_path / "maps" / "dtm" / "a <&> é.tif"]
    for name in ("dtm/a <&> é.tif", "dtm.vrt"):
        with rasterio.open(tmp_path / "maps" / name) as dtm:
            assert [part.to_epsg() for part in pyproj.CRS(dtm.crs.to_wkt()).sub_crs_list] == [2154, 5720]
            assert (dtm.nodata, dtm.res, dtm.units, dtm.dtypes) == (-999999, (2, 2), ("m",), ("float32",))
    cells = cells_of(tmp_path / "maps" / "dtm.vrt")
    assert not (cells[:, :2] % 2).any()
    ground = SCENE[0][np.isin(SCENE[1], (2, 9))]
    np.testing.assert_allclose(cells[:, 2], reference.tin(ground, cells[:, :2]), atol=1e-4)
    for name in ("class/a <&> é.tif", "class.vrt"):
        with rasterio.open(tmp_path / "maps" / name) as classes:
            assert classes.colormap(1)[6] == (0xD1, 0x44, 0x2E, 255) and classes.nodata == 255
            assert set(np.unique(classes.read(1))) == {1, 2, 5, 6, 9, 255}
    with rasterio.open(report.outputs[0]) as dtm:
        made = json.loads(dtm.tags()["LIDAR_DASK"])
    assert made["input"]["name"] == tile.name and made["size"] == report.outputs[0].stat().st_size


def test_a_file_is_a_valid_cog(make, tmp_path):
    cogeo = pytest.importorskip("rio_cogeo.cogeo", reason="needs rio-cogeo: install the test extra")
    assert make(write_tile(tmp_path / "a.laz", SCENE), products="dsm,class", cell=0.2, nodata="nan").ok
    for path in (tmp_path / "maps").glob("*/a.tif"):
        assert cogeo.cog_validate(path, strict=True, quiet=True) == (True, [], [])
        with rasterio.open(path) as made:
            assert made.overviews(1) == [2]


def test_tiles_on_a_round_grid_get_rasters_of_their_own_size(make, tmp_path):
    """Though their points lie on both edges."""
    x, y = np.indices((41, 41)).reshape(2, -1) / 2
    for name, east in (("a", 0), ("b", 20)):
        flat = np.column_stack([x + east, y, y]) + CORNER, np.full(len(x), 2), np.ones(len(x), np.uint8)
        write_tile(tmp_path / "in" / f"{name}.laz", flat)
    with rasterio.open(make(tmp_path / "in", products="dtm", buffered=True).outputs[0]) as dtm:
        assert np.subtract(dtm.bounds, np.tile(CORNER[:2], 2)).tolist() == [0, 0, 20, 20]
        np.testing.assert_array_equal(dtm.read(1), np.tile(np.arange(19.5, 0, -1)[:, None], 20))


def test_a_survey_in_feet_keeps_its_units(make, tmp_path):
    assert make(write_tile(tmp_path / "a.laz", SCENE, crs="EPSG:2263+6360"), products="dsm,density").ok
    with rasterio.open(tmp_path / "maps" / "dsm.vrt") as dsm:
        assert dsm.res == (3, 3) and dsm.bounds.left % 3 == 0 and dsm.units == ("us-ft",)
        assert dsm.read(1).max() == np.float32(SCENE[0][:, 2].max())
    points = cells_of(tmp_path / "maps" / "density.vrt")[:, 2].sum() * (3 * 1200 / 3937) ** 2
    assert points == pytest.approx(len(SCENE[0]))


def test_noise_and_withheld_points_are_left_out(make, device, tmp_path):
    las = laspy.read(write_tile(tmp_path / "a.laz", SCENE))
    las.z = np.where(np.arange(len(las)) < 30, 900, las.z)
    las.classification[:20], las.withheld[20:30] = [7, 18] * 10, 1
    las.write(tmp_path / "a.laz")
    assert make(tmp_path / "a.laz", device=device).ok
    assert make(write_tile(tmp_path / "clean.laz", SCENE, slice(30, None)), tmp_path / "clean").ok
    assert_same_mosaics(tmp_path / "maps", tmp_path / "clean", ("dtm", "dsm", "chm"))


def test_strays_no_ground_and_no_points(make, device, tmp_path):
    xyz, classes, returns = (array.copy() for array in SCENE)
    xyz[0], xyz[1, 2] = [0, 0, 0], 2e6
    write_tile(tmp_path / "in" / "stray.laz", (xyz, np.ones_like(classes), returns), scale=0.01)
    write_tile(tmp_path / "in" / "empty.laz", SCENE, slice(0))
    report = make(tmp_path / "in", device=device)
    assert report.ok and "left out of its rasters" in str(report) and "ground='auto'" in str(report)
    with rasterio.open(tmp_path / "maps" / "dsm.vrt") as dsm:
        assert max(dsm.shape) <= 121 and (dsm.read(1) > 30).sum() > 1500
    assert not len(cells_of(tmp_path / "maps" / "dtm.vrt"))
    assert statuses(make(tmp_path / "in", device=device)) == ["kept"] * 2


@pytest.mark.slow
def test_resuming_mends_what_is_lost_and_the_mosaic_follows(make, tiles, tmp_path):
    maps = tmp_path / "maps"
    assert make(tiles, tmp_path / "whole").ok
    assert statuses(make(tiles[:2], context=tiles)) == ["done"] * 2
    assert (maps / "dtm.vrt").read_text().count("<SourceFilename") == 2
    assert statuses(make(tiles[2:], context=tiles)) == ["done"] * 2
    assert_same_mosaics(maps, tmp_path / "whole", ("dtm", "dsm", "chm"))
    (maps / "chm" / "0.tif").unlink()
    (maps / "dsm.vrt").unlink()
    for name, size in (("dsm/1.tif", -100), ("dtm/2.tif", 30)):
        (maps / name).write_bytes((maps / name).read_bytes()[:size])
    assert statuses(make(tiles)) == ["done", "done", "done", "kept"]
    assert_same_mosaics(maps, tmp_path / "whole", ("dtm", "dsm", "chm"))
    write_tile(tiles[3], SCENE, np.flatnonzero((SCENE[0][:, :2] > CORNER[:2] + 70).all(axis=1)))
    assert statuses(make(tiles)) == ["done"] * 4


def test_a_folder_takes_more_products_and_refuses_other_settings(make, tiles, tmp_path):
    assert make(tiles[0], products="dsm").ok
    assert statuses(make(tiles[0], products="p95,dsm", min_height=2, ground_classes=2)) == ["done"]
    assert statuses(make(tiles[0], products="dsm")) == ["kept"]
    for options, name in (({"products": "dsm", "cell": 2}, "cell"), ({"products": "p95"}, "min_height")):
        with pytest.raises(RequestError, match=f"other settings .*{name}"):
            make(tiles[0], **options)
    assert "The mosaic leaves out 0.tif" in str(make(tiles[1], products="dsm", cell=2))
    assert "0.tif" not in (tmp_path / "maps" / "dsm.vrt").read_text()


def test_files_that_are_foreign_or_edited_are_not_replaced(make, tiles, tmp_path):
    (output,) = make(tiles[0], products="dsm").outputs
    with rasterio.open(output, "r+", IGNORE_COG_LAYOUT_BREAK="YES") as edited:
        edited.write(np.random.default_rng(0).random(edited.shape, np.float32), 1)
    with pytest.raises(RequestError, match="was edited"):
        make(tiles[0], products="dsm")
    for name in ("dsm/0.tif", "dsm.vrt"):
        (tmp_path / "maps" / name).write_text("mine")
        with pytest.raises(RequestError, match=f"{name} was not made by"):
            make(tiles[0], products="dsm")
    assert make(tiles[0], products="dsm", overwrite=True).ok and len(cells_of(tmp_path / "maps" / "dsm.vrt"))


def test_subfolders_and_a_mosaic_for_each_crs(make, tmp_path):
    for name, crs in (("x/a", 2154), ("x/y/b", 2154), ("c", 32631)):
        write_tile(tmp_path / "in" / f"{name}.laz", SCENE, slice(len(name), None, 7), crs=crs)
    assert "several CRSs" in str(make(tmp_path / "in", products="dsm,density", recursive=True))
    for name, code, files in (("density.vrt", 2154, 2), ("density-2.vrt", 32631, 1)):
        with rasterio.open(tmp_path / "maps" / name) as mosaic:
            assert mosaic.crs.to_epsg() == code and len(mosaic.files) == 1 + files
    (tmp_path / "maps" / "density" / "c.tif").unlink()
    assert make(tmp_path / "in" / "x", products="density", recursive=True, cell=3).ok
    assert not (tmp_path / "maps" / "density-2.vrt").exists()


def test_a_detached_job_makes_its_mosaic(make, tiles, tmp_path):
    assert make(tiles, products="dsm", detach=True).ok
    assert cells_of(tmp_path / "maps" / "dsm.vrt")[:, 2].max() == np.float32(SCENE[0][:, 2].max())


def test_a_mosaic_opens_without_its_rasters(tmp_path):
    """So its size does not slow GDAL down."""
    sheets = {
        f"dtm/{n}.tif": Sheet("dtm", n % 100 * 10**7, n // 100 * 10**7, 10**4, 1000, 1000, "0", "")
        for n in range(10_000)
    }
    (tmp_path / "dtm.vrt").write_bytes(vrt.mosaic(sheets, "", "m"))
    with rasterio.open(tmp_path / "dtm.vrt") as mosaic:
        assert mosaic.shape == (100_000, 100_000)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cell": 0.001}, "from 0.01 to 100"),
        ({"cell": "nan"}, "from 0.01 to 100"),
        ({"products": "dmt"}, "choose from dtm"),
        ({"products": "p100"}, "p1 to p99"),
        ({"max_gap": 5000}, "to 1000"),
        ({"nodata": "none"}, "or nan"),
        ({"grid_origin": "1"}, "two numbers"),
        ({"features": "full"}, "option of `submit`"),
    ],
)
def test_wrong_requests(tmp_path, options, message):
    with pytest.raises(RequestError, match=message):
        raster(tmp_path, tmp_path / "maps", **options)
    assert not (tmp_path / "maps").exists()


def test_too_many_cells_are_refused_and_submit_takes_no_cell(make, tmp_path):
    tile = write_tile(tmp_path / "a.las", landscape(0, 400, 200_000))
    with pytest.raises(RequestError, match="Give a larger `cell`"):
        make(tile, cell=0.01)
    assert "Give a larger `cell`" in make(write_tile(tile, landscape(0, 400, 2000)), cell=0.01).failed[0]["error"]
    with pytest.raises(RequestError, match="option of `raster`"):
        submit(tile, cell=1)


@pytest.mark.slow
def test_the_command_and_its_pictures(tiles, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["raster", "in", "--cell", "3", "--dry-run"]) == 0
    assert "dtm, dsm, chm in cells of 3 m" in capsys.readouterr().out and not (tmp_path / "maps").exists()
    result = cli("raster", "in", "--cell", 3, "--products", "dtm,chm,class", cwd=tmp_path)
    assert result.returncode == 0 and f"Mosaic: {tmp_path / 'maps' / 'dtm.vrt'}" in result.text
    for name in ("dtm.vrt", "chm.vrt", "class/0.tif"):
        assert main(["plot", f"maps/{name}", "-o", "a.png"]) == 0
        assert matplotlib.image.imread("a.png").std() > 0.1
    assert "chm.vrt" in Report.load("maps").plot("chm").axes[0].get_title()
    assert main(["plot", "maps/none.tif"]) == 2 and "cannot be read as a raster" in capsys.readouterr().err


@pytest.mark.slow
def test_a_bucket(make, tiles, tmp_path):
    pytest.importorskip("s3fs", reason="needs the extra `remote`")
    (tmp_path / "s3").mkdir()
    with seaweed(tmp_path / "s3") as system:
        assert statuses(make(tiles, "s3://survey/maps", part_size=600)) == ["done"] * 4
        assert statuses(make(tiles, "s3://survey/maps")) == ["kept"] * 4
        system.get("survey/maps", str(tmp_path / "fetched"), recursive=True)
    assert make(tiles).ok
    assert_same_mosaics(tmp_path / "fetched", tmp_path / "maps", ("dtm", "dsm", "chm"))


@pytest.mark.slow
@pytest.mark.parametrize("scene", ["ign_forest", "ign_riverside", "ign_cliff"])
def test_real_terrain_equals_scipys_and_pdals(make, real_device, data, tmp_path, scene):
    path = sorted((data / "scenes" / scene).glob("*.la[sz]"))[0]
    las, (output,) = laspy.read(path), make(path, device=real_device, products="dtm", ignore_withheld=False).outputs
    with rasterio.open(output) as dtm:
        ours, (west, south, _, north) = dtm.read(1, masked=True).filled(np.nan), dtm.bounds
    rows, columns = np.indices(ours.shape).reshape(2, -1) + 0.5
    centres = np.column_stack([west + columns, north - rows])
    ground = las.xyz[np.isin(las.classification, (2, 9))]
    is_sure, scipys = ~reference.has_a_choice(ground, centres), reference.tin(ground, centres)
    assert (is_sure & np.isfinite(scipys)).mean() > 0.5
    np.testing.assert_allclose(ours.ravel()[is_sure], scipys[is_sure], rtol=0, atol=0.001)
    if not shutil.which("pdal"):
        pytest.skip("equals SciPy's; the rest needs PDAL")
    grid = {"resolution": 1, "origin_x": west, "origin_y": south, "width": ours.shape[1], "height": ours.shape[0]}
    las.points = las.points[np.flatnonzero(np.isin(las.classification, (2, 9)))[np.argsort(ground[:, 2])]]
    las.points = las.points[np.unique(las.xyz[:, :2], axis=0, return_index=True)[1]]  # else PDAL takes any of a spot's
    las.write(tmp_path / "ground.las")
    stages = [
        str(tmp_path / "ground.las"),
        {"type": "filters.delaunay"},
        {"type": "filters.faceraster", **grid},
        {"type": "writers.raster", "filename": str(tmp_path / "pdal.tif")},
    ]
    subprocess.run(["pdal", "pipeline", "--stdin"], input=json.dumps(stages).encode(), check=True)
    with rasterio.open(tmp_path / "pdal.tif") as theirs:
        assert theirs.bounds.left == west and theirs.bounds.top == north
        errors = np.abs(ours - theirs.read(1, masked=True).filled(np.nan)).ravel()[is_sure & np.isfinite(scipys)]
    assert errors.max() <= 0.001
