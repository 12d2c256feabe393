"""Our values against other tools', on real tiles."""

import json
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
