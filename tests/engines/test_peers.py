"""Our values against other tools', on real tiles."""

import json
import os
import shutil
import subprocess

import laspy
import numpy as np
import pytest

from lidar_dask import compute_features


@pytest.fixture
def tile(data):
    return data / "scenes" / "ign_urban_6tiles" / "test_data_77055_627760_LA93_IGN69.laz"


def agreeing(ours, theirs):
    defined = ~np.isnan(ours)
    assert defined.mean() > 0.95
    return np.isclose(ours[defined], np.asarray(theirs)[defined], 1e-4, 1e-4).mean()


def test_jakteristics(real_device, tile):
    jakteristics = pytest.importorskip("jakteristics", reason="needs jakteristics: install the dev extra")
    xyz = laspy.read(tile).xyz
    radius = 1.00002  # so that no point of the centimetre grid lies on the boundary
    ours = compute_features(xyz, radius=radius, features="standard,neighbor_count", device=real_device)
    names = {name: name for name in ("linearity", "planarity", "sphericity", "anisotropy", "verticality")}
    names |= {"curvature": "surface_variation", "neighbor_count": "number_of_neighbors"}
    theirs = jakteristics.compute_features(
        np.ascontiguousarray(xyz - xyz[0]), radius, feature_names=list(names.values())
    )
    for column, name in enumerate(names):
        assert agreeing(ours[name], theirs[:, column]) > 0.9999, name


def pdal(source, target, *stages):
    if not shutil.which("pdal"):
        pytest.skip("needs PDAL")
    writer = {"type": "writers.las", "filename": str(target), "extra_dims": "all", "minor_version": 4, "forward": "all"}
    reader = {"type": "readers.las", "filename": str(source), "use_eb_vlr": True}  # needed before LAS 1.4
    subprocess.run(["pdal", "pipeline", "--stdin"], input=json.dumps([reader, *stages, writer]).encode(), check=True)
    return laspy.read(target)


def test_pdal(real_device, tile, tmp_path):
    """PDAL breaks ties in its own way, so about one point in 200 may differ."""
    stages = (
        {"type": "filters.covariancefeatures", "knn": 19, "mode": "raw"},
        {"type": "filters.hag_nn", "allow_extrapolation": True},
    )
    theirs, las = pdal(tile, tmp_path / "pdal.las", *stages), laspy.read(tile)
    ours = compute_features(las.xyz, classification=las.classification, features="full", device=real_device)
    names = {
        "linearity": "Linearity",
        "planarity": "Planarity",
        "sphericity": "Scattering",
        "height_above_ground": "HeightAboveGround",
    }
    for name, their_name in names.items():
        assert agreeing(ours[name], theirs[their_name]) > 0.99, name


@pytest.mark.parametrize("name", ["test_data_77050_627755_LA93_IGN69.copc.laz", "append-bug.laz", "plane.laz"])
def test_pdal_reads_our_outputs(run, data, tmp_path, name):
    (output,) = run(data / "formats" / name).outputs
    ours, theirs = laspy.read(output), pdal(output, tmp_path / "pdal.las")
    for column, their_name in (("planarity", "Planarity"), ("intensity", "intensity")):
        np.testing.assert_array_equal(np.sort(ours[column]), np.sort(theirs[their_name]))


def test_the_height_under_pdals_name(run, tile, tmp_path):
    (output,) = run(tile, features="height_above_ground").outputs
    ferry = {"type": "filters.ferry", "dimensions": "height_above_ground=>HeightAboveGround"}
    theirs = pdal(output, tmp_path / "pdal.las", ferry)
    np.testing.assert_array_equal(theirs["HeightAboveGround"], laspy.read(output)["height_above_ground"])


@pytest.mark.slow
def test_cloudcompare(real_device, tile, tmp_path):
    """It keeps coordinates in float32, so it gets them from a local origin."""
    if not shutil.which("CloudCompare"):
        pytest.skip("needs CloudCompare")
    xyz = laspy.read(tile).xyz
    np.savetxt(tmp_path / "in.xyz", xyz - xyz[0], "%.2f")
    radius = 1.00002
    names = {name: name.upper() for name in ("linearity", "planarity", "sphericity", "anisotropy", "verticality")}
    names |= {"omnivariance": "OMNIVARIANCE", "curvature": "SURFACE_VARIATION", "sum_eigenvalues": "SUM_OF_EIGENVALUES"}
    names |= {f"eigenvalue_{number}": f"EIGENVALUE{number}" for number in (1, 2, 3)}
    steps = [f"-FEATURE {name} {radius}" for name in names.values()] + [f"-DENSITY {radius} -TYPE VOLUME"]
    command = (
        f"CloudCompare -SILENT -AUTO_SAVE OFF -C_EXPORT_FMT ASC -O in.xyz {' '.join(steps)} -SAVE_CLOUDS FILE out.asc"
    )
    environment = os.environ | {"QT_QPA_PLATFORM": "offscreen", "HOME": str(tmp_path)}
    subprocess.run(command.split(), cwd=tmp_path, env=environment, check=True, capture_output=True)
    theirs = np.loadtxt(tmp_path / "out.asc")[:, 3:]
    ours = compute_features(xyz, radius=radius, features=[*names, "density", "neighbor_count"], device=real_device)
    enough = ours["neighbor_count"] > 3
    for column, name in enumerate([*names, "density"]):
        assert agreeing(ours[name][enough], theirs[enough, column]) > 0.999, name
