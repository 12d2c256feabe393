"""The rasters of a cloud in memory, on each engine, against NumPy and SciPy."""

import numpy as np
import pytest

from lidar_dask.engines.base import Points
from lidar_dask.maps.draw import Drawing, Patch, pasted
from lidar_dask.maps.holes import filled
from lidar_dask.maps.shores import is_shore
from lidar_dask.maps.territory import Territory
from lidar_dask.maps.window import Window
from lidar_dask.spec.grid import Frame
from lidar_dask.spec.maps import NARROW_VOID, STEPS, MapRequest
from lidar_dask.spec.tags import GROUND

from ..engines.test_tin import levels, session_on
from . import reference
from .scenes import ALL_PRODUCTS, CORNER, landscape

METRES = (1.0, 1.0, 1.0)


def drawn(device, scene, request, unit=METRES, step=0.001, origin=CORNER, fits=lambda points, cells: True):
    xyz, classes, returns = scene
    footprint = [(np.concatenate([xyz[:, :2].min(axis=0), xyz[:, :2].max(axis=0)]) * unit[0]).tolist()]
    with session_on(device) as session:
        integers = session.upload(np.rint((xyz - origin) / step).astype(np.int32))
        fields = {"classification": session.upload(classes), "return_number": session.upload(returns)}
        points = Points(integers, session.upload(np.isin(classes, (2, 9)) * np.uint8(GROUND)), fields)
        territory, frame = Territory.of(request.grid(unit), footprint, []), Frame.of((step,) * 3, origin, unit)
        patches = list(Drawing(request, territory, session, points, frame).patches(session, fits))
    window = Window.around([patch.window for patch in patches])
    return Patch(window, {name: pasted(patches, name, window) for name in request.products})


def assert_same_bits(one, other):
    assert one.window == other.window
    for name, values in one.values.items():
        np.testing.assert_array_equal(values, other.values[name], name)


@pytest.mark.parametrize(
    ("options", "unit"),
    [
        ({"cell": "2", "max_gap": 30}, 1.0),
        ({"cell": "20", "origin": (10, -15), "min_height": 1.5}, 1.0),
        ({"cell": "2", "max_gap": 9, "min_height": 0.5}, 0.3048),
    ],
)
def test_every_product_equals_numpys(device, options, unit):
    scene, request = landscape(1, count=5000), MapRequest(ALL_PRODUCTS, **options)
    made, grid = drawn(device, scene, request, (unit,) * 3), request.grid((unit,) * 3)
    place = made.window.box(grid)[:2] / STEPS, made.window.shape, grid.cell / STEPS
    lengths = request.max_gap / unit, options.get("min_height", -np.inf) / unit
    for name, expected in reference.rasters(*scene, *place, ALL_PRODUCTS, *lengths, unit).items():
        assert np.isfinite(expected).mean() > 0.2
        np.testing.assert_allclose(made.values[name], expected, rtol=1e-7, atol=4e-5, err_msg=name)


def test_neither_engine_order_frame_nor_blocks_change_a_bit(device):
    scene, request = landscape(2, count=4000, step=0.25), MapRequest(ALL_PRODUCTS, "1.5", max_gap=25, fill_holes=True)
    order = np.random.default_rng(0).permutation(len(scene[0]))
    shuffled = tuple(array[order] for array in scene)
    other = drawn(device, shuffled, request, step=0.00025, origin=CORNER - 77.125, fits=lambda _, cells: cells < 3000)
    assert_same_bits(drawn("cpu", scene, request, step=0.01), other)


def test_a_cell_holds_its_west_and_south_edges():
    xyz = np.array([[0, 0, 1], [0.099, 0.099, 2], [0.1, 0, 3], [0.3, 0.1, 4]]) + CORNER
    made = drawn("cpu", (xyz, np.ones(4, np.uint8), np.ones(4, np.uint8)), MapRequest(("dsm",), "0.1"))
    np.testing.assert_array_equal(made.values["dsm"], [[2, 3, np.nan, np.nan], [np.nan, np.nan, np.nan, 4]])


def test_small_holes_are_filled_along_the_slope_and_edges_do_not_grow():
    plane = np.add.outer(np.arange(20) * 2.0, np.arange(30)).astype(np.float32)
    holed = plane.copy()
    holed[2, 2] = holed[2:5, 6:9] = holed[7, :20] = holed[10:18, 10:18] = holed[:, 26:] = np.nan
    result = filled(np, holed, 2)
    np.testing.assert_array_equal(result[:9, :26], plane[:9, :26])
    assert np.isnan(result[12:16, 12:16]).all() and np.isnan(result[:, 26:]).all()


@pytest.mark.parametrize(("cell", "feet"), [("0.25", 1), ("0.5", 1.5), ("1", 3), ("2", 7), ("20", 66), ("2.5ft", 2.5)])
def test_cells_of_a_survey_in_feet_are_round(cell, feet):
    assert MapRequest(("dtm",), cell).grid((1200 / 3937,) * 3).cell == feet * STEPS


@pytest.mark.parametrize("seed", range(2))
def test_of_distant_ground_only_the_shores_matter(device, seed):
    rng = np.random.default_rng(seed)
    ground = rng.integers(0, 25_000, (60_000, 3), np.int32)  # centimetres
    for y, radius in ((3000, 1700), (9000, 2600), (19_000, 4500)):
        ground = ground[np.hypot(*(ground[:, :2] - [3000 + radius, y]).T) > radius]
    near, far = ground[ground[:, 0] < 4000 + 100 * NARROW_VOID], ground[ground[:, 0] >= 4000 + 100 * NARROW_VOID]
    with session_on(device) as session:
        shore = session.to_host(is_shore(session, session.upload(far), Frame((0.01,) * 3, (0, 0, 0))))
    queries = rng.integers(0, [4000, 25_000], (5000, 2))
    whole = levels("cpu", ground, queries, 20_000)
    assert np.array_equal(levels("cpu", np.vstack([near, far[shore]]), queries, 20_000), whole)
    assert shore.mean() < 0.8 and not np.array_equal(levels("cpu", near, queries, 20_000), whole)
