"""The engines against the float64 reference, on made-up clouds and on real scenes."""

import laspy
import numpy as np
import pytest
from scipy.spatial import cKDTree

from lidar_dask import RequestError, compute_features
from lidar_dask.engines.cpu.engine import CpuSession

from ..clouds import street
from ..reference import Reference, assert_close, assert_identical

ORIGIN = np.array([770_500.0, 6_277_500.0, 20.0])


def sample(count, size=250):
    return np.random.default_rng(1).choice(count, min(size, count), replace=False)


@pytest.mark.parametrize(
    ("options", "k", "radius"),
    [
        ({}, 20, 10),
        ({"k": 3}, 3, 10),
        ({"k": 50}, 50, 10),
        ({"k": 200}, 200, 10),
        ({"radius": 1.5}, 0, 1.5),
        ({"k": 12, "radius": 1}, 12, 1),
        ({"k": "auto"}, "auto", 10),
    ],
)
def test_full_set_matches_the_reference(device, options, k, radius):
    steps, classes = street(2500)
    columns = compute_features(steps * 0.01 + ORIGIN, classification=classes, features="full", device=device, **options)
    assert len(columns) == 30 + (k == "auto")
    assert all(values.dtype == np.float32 for values in columns.values())
    points = sample(len(steps), 60 if k == "auto" else 250)
    assert_close(columns, Reference(steps, 0.01, classes).features(points, k, radius), points)


@pytest.mark.parametrize("k", [5, 20, 150])
def test_a_lattice_follows_the_tie_rule(device, k):
    rng = np.random.default_rng(2)
    steps = np.concatenate([rng.integers(0, 11, (1200, 3)), np.full((300, 3), 5)])
    classes = rng.choice([1, 2], len(steps)).astype(np.uint8)
    columns = compute_features(steps * 0.25, classification=classes, k=k, features="full", device=device)
    points = sample(len(steps), 150)
    assert_close(columns, Reference(steps, 0.25, classes).features(points, k), points)


def test_piles_of_every_size_follow_the_tie_rule(device):
    rng = np.random.default_rng(6)
    spots = rng.integers(0, 40, (400, 3))
    steps = np.repeat(spots, [*[1] * 385, 2, 2, 3, 4, 5, 8, 19, 20, 21, 23, 24, 25, 33, 70, 200], axis=0)
    points = np.unique(steps, axis=0, return_index=True)[1]
    for k in (20, 50):
        columns = compute_features(steps * 0.01, k=k, device=device)
        assert_close(columns, Reference(steps, 0.01).features(points, k, full=False), points)


def test_every_point_where_the_bound_and_k_compete(device):
    steps = np.random.default_rng(7).integers(0, 36, (3000, 3))
    distances = cKDTree(steps).query(steps, 20, distance_upper_bound=4 + 1e-9)[0]
    columns = compute_features(
        steps * 0.1, k=20, radius=0.4, features="neighbor_count,neighborhood_extent", device=device
    )
    np.testing.assert_array_equal(columns["neighbor_count"], np.isfinite(distances).sum(axis=1))
    farthest = np.where(np.isfinite(distances), distances, 0).max(axis=1)
    np.testing.assert_allclose(columns["neighborhood_extent"], farthest * 0.1, rtol=1e-6)


def test_a_batch_of_queries_far_apart(device, monkeypatch):
    xyz = np.random.default_rng(8).integers(0, 2000, (7000, 3)) * 0.01
    options = {"features": "planarity,neighborhood_extent", "device": device}
    whole = compute_features(xyz, **options)
    monkeypatch.setattr(CpuSession, "batch_limit", 32)
    assert_identical(compute_features(xyz, chunk_size=32, batch_size=1, **options), whole)


def test_the_count_on_a_dense_scan(device):
    rng = np.random.default_rng(9)
    steps = np.concatenate([rng.integers(0, (90, 90, 2), (4000, 3)), rng.integers(40, 46, (2000, 3))])
    counts = compute_features(steps * 0.05, features="num_points_2m", device=device)["num_points_2m"]
    np.testing.assert_array_equal(counts, cKDTree(steps).query_ball_point(steps, 40 + 1e-9, return_length=True))


@pytest.mark.parametrize("options", [{"k": 20}, {"radius": 2}])
def test_floats_on_no_grid(device, options):
    steps, classes = street(2000)
    xyz = steps * 0.01 + np.random.default_rng(3).uniform(0, 0.01, steps.shape) + ORIGIN
    xyz[7] += 100_000
    columns = compute_features(xyz, classification=classes, features="full", device=device, **options)
    points = sample(len(xyz))
    assert_close(
        columns, Reference(xyz, 1, classes).features(points, options.get("k", 0), options.get("radius", 10)), points
    )


@pytest.mark.parametrize("count", [1, 2, 3, 19, 32, 33, 1025])
def test_small_and_sparse_clouds(device, count):
    steps = np.random.default_rng(count).integers(0, 300 * count**0.4 + 500, (count, 3))
    classes = np.arange(count, dtype=np.uint8) % 2 + 2
    columns = compute_features(steps * 0.01, classification=classes, features="full", device=device)
    points = sample(count, 100)
    assert_close(columns, Reference(steps, 0.01, classes).features(points), points)


def test_no_points(device):
    columns = compute_features(np.empty((0, 3)), device=device)
    assert [len(values) for values in columns.values()] == [0] * 16


def test_the_boundary_is_within(device):
    xyz = np.array([[0, 0, 0], [6, 8, 0], [0, 0, 10.01], [0.18, 0.24, 0]]) + ORIGIN
    assert compute_features(xyz, features="neighbor_count", device=device)["neighbor_count"][0] == 3
    assert compute_features(xyz, features="neighbor_count", radius=0.3, device=device)["neighbor_count"][0] == 2


@pytest.mark.parametrize(
    ("options", "singles"),
    [
        ({"k": [10, 20, 140]}, {"_k10": {"k": 10}, "_k20": {"k": 20}, "_k140": {"k": 140}}),
        ({"radius": "0.5,2"}, {"_r50cm": {"radius": 0.5}, "_r200cm": {"radius": 2}}),
        ({"k": 9, "radius": [0.755, 3]}, {"_r75_5cm": {"k": 9, "radius": 0.755}, "_r300cm": {"k": 9, "radius": 3}}),
    ],
)
def test_several_scales_equal_single_runs(device, options, singles):
    steps, classes = street(1200)
    common = {"classification": classes, "features": "planarity,num_points_2m,edge_strength,density", "device": device}
    columns = compute_features(steps * 0.01, **common, **options)
    assert len(columns) == 3 * len(singles) + 1
    for suffix, single in singles.items():
        alone = compute_features(steps * 0.01, **common, **single)
        assert_identical(alone, {name: columns[name if name == "num_points_2m" else name + suffix] for name in alone})


def test_order_origin_and_grid_do_not_matter(device):
    steps, classes = street(2500)
    order = np.random.default_rng(4).permutation(len(steps))
    options = {"features": "full", "device": device}
    whole = compute_features(steps * 0.01, classification=classes, **options)
    xyz = np.concatenate([steps[order] * 0.01 + ORIGIN + 0.123456789, [ORIGIN + 1e5 + 0.123466789]])  # on a finer grid
    moved = compute_features(xyz, classification=np.append(classes[order], 2), **options)
    assert_identical({name: values[order] for name, values in whole.items()}, {n: v[:-1] for n, v in moved.items()})


def test_any_list_of_names_gives_the_same_values(device):
    steps, classes = street(1000)
    full = compute_features(steps * 0.01, classification=classes, features="full", device=device)
    for names in (["height_above_ground"], ["num_points_2m"], ["roof_score", "normal_z"], ["overhang_indicator"]):
        some = compute_features(steps * 0.01, classification=classes, features=names, device=device)
        assert_identical(some, {name: full[name] for name in names})


def test_ignored_points_are_nobodys_neighbour(device):
    steps, classes = street(1500)
    withheld = np.arange(len(steps)) % 7 == 0
    kept = (classes != 5) & ~withheld
    options = {"features": "full", "device": device}
    columns = compute_features(
        steps * 0.01, classification=classes, withheld=withheld, ignore_classes=[5], ignore_withheld=True, **options
    )
    alone = compute_features(steps[kept] * 0.01, classification=classes[kept], **options)
    assert_identical({name: values[kept] for name, values in columns.items()}, alone)
    assert all(np.isnan(values[~kept]).all() for values in columns.values())
    nothing = compute_features(steps * 0.01, classification=classes, ignore_classes=range(256), device=device)
    assert np.isnan(nothing["planarity"]).all()


def test_ground_classes_and_no_ground(device):
    xyz = np.array([[0, 0, 5.0], [3, 4, 1], [0, 50, 7], [0, 54.01, 0]])
    options = {"classification": np.array([9, 1, 1, 1]), "features": "height_above_ground", "device": device}
    heights = compute_features(xyz, ground_classes=[2, 9], **options)["height_above_ground"]
    np.testing.assert_array_equal(heights, [0, -4, 2, np.nan])
    with pytest.warns(UserWarning, match="no ground point"):
        assert np.isnan(compute_features(xyz, **options)["height_above_ground"]).all()


def test_compact_keeps_ten_mantissa_bits(device):
    steps, classes = street(1000)
    options = {"classification": classes, "features": "full", "device": device}
    full, compact = (compute_features(steps * 0.01, precision=p, **options) for p in ("full", "compact"))
    for name, values in compact.items():
        np.testing.assert_allclose(values, full[name], rtol=5e-4)
        assert name in ("neighbor_count", "num_points_2m") or not (values.view(np.uint32) & 0x1FFF).any()


@pytest.mark.parametrize("bits", [1, 7, 22])
def test_any_precision_rounds_to_the_nearest(device, bits):
    xyz, options = street(1000)[0] * 0.01, {"features": "standard,neighbor_count", "k": 21, "device": device}
    full, rounded = compute_features(xyz, **options), compute_features(xyz, precision=bits, **options)
    np.testing.assert_array_equal(rounded.pop("neighbor_count"), full["neighbor_count"])
    for name, values in rounded.items():
        mantissa, exponent = np.frexp(np.abs(full[name]).astype(float))
        nearest = np.ldexp(np.floor(mantissa * 2 ** (bits + 1) + 0.5), exponent - bits - 1)
        np.testing.assert_array_equal(values, np.copysign(nearest, full[name]))


def surface(u, v):
    return np.stack(np.meshgrid(np.arange(*u, 0.1), np.arange(*v, 0.1)), axis=-1).reshape(-1, 2).T


def at(xyz, point, device):
    xyz = np.unique(np.round(xyz, 2), axis=0)
    ground = np.where(xyz[:, 2] == xyz[:, 2].min(), 2, 6)
    columns = compute_features(xyz, classification=ground, features="full", radius=0.35, device=device)
    row = np.argmin(np.linalg.norm(xyz - point, axis=1))
    return {name: float(values[row]) for name, values in columns.items()}


def test_a_plane_and_a_wall(device):
    u, v = surface((-1, 1.01), (-1, 1.01))
    plane = at(np.column_stack([u, v, 0 * u]), [0, 0, 0], device)
    wall = at(np.column_stack([u, u, v]), [0, 0, 0], device)
    for name, value in {"normal_z": 1, "planarity": 1, "curvature": 0, "wall_score": 0, "edge_strength": 0}.items():
        assert plane[name] == pytest.approx(value, abs=1e-6)
    assert plane["eigenentropy"] == pytest.approx(np.log(2))
    assert [wall["normal_x"], wall["normal_y"], wall["normal_z"]] == pytest.approx([-(0.5**0.5), 0.5**0.5, 0])
    assert wall["wall_score"] == pytest.approx(wall["planarity"])
    assert wall["normal_variation"] == pytest.approx(0, abs=1e-5)


def test_a_ridge_and_a_corner(device):
    u, v = surface((-1.5, 1.51), (-1, 1.01))
    roof = np.column_stack([u, v, 5 - np.abs(u)])
    ridge, slope = at(roof, [0, 0, 5], device), at(roof, [0.9, 0, 4.1], device)
    assert ridge["edge_strength"] > 0.3 and ridge["corner_likelihood"] < 1e-5 and slope["edge_strength"] < 1e-5
    u, v = surface((0, 1.5), (0, 1.5))
    box = np.concatenate([np.roll(np.column_stack([u, v, 0 * u]), turn, axis=1) for turn in range(3)])
    assert at(box, [0, 0, 0], device)["corner_likelihood"] > 0.15
    assert at(box, [0.9, 0.9, 0], device)["corner_likelihood"] < 1e-5


def test_an_eave(device):
    (u, v), (s, t) = surface((-2, 0.51), (-0.6, 0.61)), surface((0, 2), (-0.6, 0.61))
    scene = np.concatenate([np.column_stack([u, v, 0 * u + 3]), np.column_stack([s, t, 0 * s])])
    eave, middle, under = (at(scene, point, device) for point in ([0.1, 0, 3], [-1.2, 0, 3], [0.4, 0, 0]))
    assert [eave["overhang_indicator"], eave["roof_score"], eave["height_above_ground"]] == pytest.approx([1, 1, 3])
    assert [middle["overhang_indicator"], middle["roof_score"]] == pytest.approx([0, 1])
    assert [under["overhang_indicator"], under["roof_score"]] == [0, 0]


def test_a_crowded_radius_is_refused(real_device):
    xyz = np.random.default_rng(5).integers(0, 1000, (1_010_000, 3)) * 0.001
    with pytest.raises(RequestError, match="more than 1,000,000 points"):
        compute_features(xyz, radius=5, device=real_device)


def test_a_million_coincident_points(real_device):
    steps = np.concatenate([street(3000)[0], np.full((1_000_000, 3), 500)])
    columns = compute_features(steps * 0.01, features="standard,num_points_2m", device=real_device)
    assert np.isnan(columns["planarity"][3000:]).all() and (columns["num_points_2m"][3000:] >= 1_000_000).all()
    del columns["num_points_2m"]
    points = np.argsort(np.linalg.norm(steps[:3000] - 500, axis=1))[:100]
    assert_close(columns, Reference(steps[:3100], 0.01).features(points, full=False), points)


@pytest.mark.parametrize(
    "scene",
    ["ign_urban_6tiles", "ign_village_whole", "terrestrial_lonestar", "forest_pyfor", "isprs_city", "ign_reunion"],
)
@pytest.mark.filterwarnings("ignore:Heights are NaN")
@pytest.mark.slow
def test_real_scenes(real_device, data, scene):
    tiles = [laspy.read(path) for path in sorted((data / "scenes" / scene).iterdir())]
    xyz, classes = (
        np.concatenate([np.asarray(getattr(las, name)) for las in tiles]) for name in ("xyz", "classification")
    )
    scale = tiles[0].header.scales
    reference, points = Reference(np.rint((xyz - xyz[0]) / scale), scale, classes), sample(len(xyz), 400)
    columns = compute_features(xyz, classification=classes, features="full", device=real_device)
    assert_close(columns, reference.features(points), points)
    radius = 0.1 if scene == "terrestrial_lonestar" else 1.5
    columns = compute_features(xyz, radius=radius, device=real_device)
    assert_close(columns, reference.features(points, 0, radius, full=False), points)
