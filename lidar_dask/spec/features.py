"""The one table of features. Columns, LAS descriptors, kernel constants and docs follow from it."""

from dataclasses import dataclass
from enum import Flag, IntEnum, auto
from typing import Any, cast

from .raster_features import RASTER_FEATURES, RasterFeature

SEARCH_BOUND = 10.0  # metres within which k neighbours are sought when no radius is given
GROUND_REACH = 50.0
# How far the ground filter looks at every point, at each cell's lowest and highest, and at each block's lowest.
GROUND_FILTER_NEAR, GROUND_FILTER_MIDDLE, GROUND_FILTER_FAR = 35.0, 164.0, 446.0
COUNT_RADIUS = 2.0
DROP_RADIUS = 0.5
FULL_HEIGHT = 2.0  # height or drop, in metres, at which the roof and overhang scores saturate
LINE_RATIO = 1e-6  # below this λ2/λ1 the points lie on a line and have no normal
NORMAL_NOISE = 1e-10  # smaller components of a normal are rounding noise, and must not choose its sign
NORMAL_STEPS = 2**20 - 1  # neighbours' normals are summed as integers of this length
DISTANCE_STEPS = 2.0**26  # per metre: neighbours' distances are summed as whole numbers of these
TERRAIN_POINTS = 8
TERRAIN_SOFTENING = 0.1  # of the last one's squared distance, added to each before it is inverted into a weight
TERRAIN_RIDGE = 0.001  # these two flatten the plane: across points in a line,
TERRAIN_DAMPING = 0.03  # and where they all lie to one side
AUTO_KS = tuple(range(10, 51, 5))
MAX_K = 1024
MAX_RADIUS = 100.0
MAX_NEIGHBOURS = 1_000_000  # in one radius neighbourhood
MAX_SCALES = 16


class Needs(Flag):
    """What has to be computed for a feature."""

    NEIGHBOURHOOD = auto()  # the neighbourhood, so one column per scale
    NORMALS = auto()  # the neighbours' normals
    HEIGHT = auto()
    COUNT = auto()
    DROP = auto()
    RASTER = auto()  # it comes from rasters, and not from an engine's search
    GROUND_FILTER = auto()
    RETURNS = auto()  # each point's number of returns
    TERRAIN = auto()  # with HEIGHT: a surface through the ground points, in place of the nearest one
    TIN = auto()  # it comes from the step that finds the ground's TIN, and not from an engine's search


@dataclass(frozen=True)
class Feature:
    name: str
    tier: str
    unit: str
    range: str
    formula: str
    needs: Needs = Needs.NEIGHBOURHOOD
    near: float = 0.0  # of a raster feature: metres within which any point can change it
    far: float = 0.0  # and within which the lowest or highest point of a cell can

    @classmethod
    def of_raster(cls, own: RasterFeature) -> "Feature":
        needs, near, far = Needs.RASTER, own.near, max(own.near, own.far)
        if own.uses_ground:
            needs, near, far = needs | Needs.GROUND_FILTER, far + GROUND_FILTER_NEAR, far + GROUND_FILTER_MIDDLE
        if own.uses_returns:
            needs |= Needs.RETURNS
        return cls(own.name, "by name", own.unit, own.range, own.formula, needs, near, far)

    @property
    def is_count(self) -> bool:
        return self.unit == "points"


SETS = ("minimal", "standard", "full")
_TENSOR = Needs.NEIGHBOURHOOD | Needs.NORMALS

SEARCHED_FEATURES = {
    feature.name: feature
    for feature in (
        Feature("normal_x", "minimal", "", "-1 to 1", "Nx"),
        Feature("normal_y", "minimal", "", "-1 to 1", "Ny"),
        Feature("normal_z", "minimal", "", "0 to 1", "Nz"),
        Feature("curvature", "minimal", "", "0 to 1/3", "λ3 / S"),
        Feature("planarity", "minimal", "", "0 to 1", "(λ2 - λ3) / λ1"),
        Feature("verticality", "minimal", "", "0 to 1", "1 - Nz"),
        Feature("density", "minimal", "1/m3", "above 0", "n / (4/3 π r³)"),
        Feature("eigenvalue_1", "standard", "m2", "above 0", "λ1"),
        Feature("eigenvalue_2", "standard", "m2", "0 or more", "λ2"),
        Feature("eigenvalue_3", "standard", "m2", "0 or more", "λ3"),
        Feature("linearity", "standard", "", "0 to 1", "(λ1 - λ2) / λ1"),
        Feature("sphericity", "standard", "", "0 to 1", "λ3 / λ1"),
        Feature("anisotropy", "standard", "", "0 to 1", "(λ1 - λ3) / λ1"),
        Feature("omnivariance", "standard", "m2", "0 or more", "cube root of λ1 λ2 λ3"),
        Feature("eigenentropy", "standard", "", "0 to ln 3", "-Σ p ln p, with p = λ / S"),
        Feature("neighborhood_extent", "standard", "m", "0 or more", "distance to the farthest neighbour"),
        Feature("sum_eigenvalues", "full", "m2", "above 0", "S"),
        Feature("horizontality", "full", "", "0 to 1", "Nz"),
        Feature("surface_roughness", "full", "m", "0 or more", "distance from the point to the fitted plane"),
        Feature("vertical_std", "full", "m", "0 or more", "standard deviation of the neighbours' z"),
        Feature("height_extent_ratio", "full", "", "0 to 1", "vertical_std / neighborhood_extent"),
        Feature("neighbor_count", "full", "points", "1 or more", "n"),
        Feature("num_points_2m", "full", "points", "1 or more", "points within 2 m in 3-D", Needs.COUNT),
        Feature(
            "height_above_ground",
            "full",
            "m",
            "any",
            "z minus z of the nearest ground point in XY, within 50 m",
            Needs.HEIGHT,
        ),
        Feature("normal_variation", "full", "", "0 to 1", "1 - Nᵀ T N", _TENSOR),
        Feature("edge_strength", "full", "", "0 to 1", "2 (μ2 - μ3)", _TENSOR),
        Feature("corner_likelihood", "full", "", "0 to 1", "3 μ3", _TENSOR),
        Feature("wall_score", "full", "", "0 to 1", "planarity (1 - Nz)"),
        Feature(
            "roof_score",
            "full",
            "",
            "0 to 1",
            "planarity Nz clip(height_above_ground / 2 m)",
            Needs.NEIGHBOURHOOD | Needs.HEIGHT,
        ),
        Feature(
            "overhang_indicator",
            "full",
            "",
            "0 to 1",
            "planarity Nz clip(drop / 2 m)",
            Needs.NEIGHBOURHOOD | Needs.DROP,
        ),
        Feature("optimal_k", "k auto", "points", "10 to 50", "the k with the lowest eigenentropy"),
        Feature("mean_distance", "by name", "m", "0 or more", "mean distance to the neighbours other than the point"),
        Feature(
            "height_above_terrain",
            "by name",
            "m",
            "any",
            "z above a weighted plane through the 8 nearest ground points in XY, within 50 m",
            Needs.HEIGHT | Needs.TERRAIN,
        ),
    )
}
IS_GROUND = RasterFeature("is_ground", "", "0 or 1", "1 if the ground filter takes the point", 0, 0, True, False)
FEATURES = SEARCHED_FEATURES | {own.name: Feature.of_raster(own) for own in (IS_GROUND, *RASTER_FEATURES.values())}
HEIGHT_ABOVE_TIN = Feature(
    "height_above_tin",
    "by name",
    "m",
    "any",
    "z minus the Delaunay TIN of the ground, where the triangle's circle is at most 200 m wide",
    Needs.TIN,
)
FEATURES[HEIGHT_ABOVE_TIN.name] = HEIGHT_ABOVE_TIN

LEGEND = (
    "Each set includes those above it. n is the number of neighbours, the point included. λ1 ≥ λ2 ≥ λ3 are the "
    "eigenvalues of their covariance, S is their sum, and N is the upward unit eigenvector of λ3. r is the distance to "
    "the k-th neighbour, or else the radius. T is the mean of Nj Njᵀ over the neighbours' normals, with eigenvalues "
    "μ1 ≥ μ2 ≥ μ3. drop is the height above the lowest point within 0.5 m in XY. clip() limits to 0..1."
)

# How both engines refer to a feature: its row in the table.
F = cast(Any, IntEnum)("F", [name.upper() for name in SEARCHED_FEATURES], start=0)


def feature_set(tier: str) -> tuple[str, ...]:
    included = SETS[: SETS.index(tier) + 1]
    return tuple(name for name, feature in FEATURES.items() if feature.tier in included)
