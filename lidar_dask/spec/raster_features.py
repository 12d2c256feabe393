"""The table of features that come from rasters of 1 m cells. `rasters/features.py` computes them."""

from dataclasses import dataclass

HEIGHT_WINDOWS = (1, 3, 9, 27)  # sides in metres. A window is a square of cells, centred on the point's own
RETURN_WINDOWS = (1, 3, 9)
GROUND_WINDOWS = (1, 3)
ROOF_WINDOWS = (3, 9)
ROOF_REACH = 3  # cells over which a roof's plane is extended
ON_ROOF = 0.2  # metres from that plane


@dataclass(frozen=True)
class RasterFeature:
    """Reaches are in metres along x or y. They leave out the ground filter's own, for a feature that reads it."""

    name: str
    unit: str
    range: str
    formula: str
    near: float  # within this, every point matters
    far: float  # within this, each cell's lowest and highest point matter
    uses_ground: bool = False
    uses_returns: bool = False


def _reach(side: int) -> float:
    """From a point at the edge of its cell to the other end of its window."""
    return (side + 1) / 2


def _of_ground(name: str, unit: str, range: str, formula: str, reach: float) -> RasterFeature:
    return RasterFeature(name, unit, range, formula, reach, reach, uses_ground=True)


_ROOF_PLANE = ROOF_REACH + 1  # whether a cell is roof depends on the cells next to it

RASTER_FEATURES = {
    feature.name: feature
    for feature in (
        *(
            RasterFeature(
                f"above_lowest_{side}m", "m", "0 or more", f"z minus the lowest z in {side} m", 0, _reach(side)
            )
            for side in HEIGHT_WINDOWS
        ),
        *(
            RasterFeature(
                f"below_highest_{side}m", "m", "0 or more", f"the highest z in {side} m minus z", 0, _reach(side)
            )
            for side in HEIGHT_WINDOWS
        ),
        *(
            RasterFeature(
                f"multiple_returns_{side}m",
                "",
                "0 to 1",
                f"share of the points in {side} m whose pulse had several returns",
                _reach(side),
                _reach(side),
                uses_returns=True,
            )
            for side in RETURN_WINDOWS
        ),
        _of_ground("is_noise", "", "0 or 1", "1 if the point is low or high noise", 0),
        _of_ground("noise_side", "", "-1, 0 or 1", "-1 for low noise, and 1 for high noise", 0),
        _of_ground("height_above_surface", "m", "any", "z minus the ground filter's surface", 0),
        _of_ground("object_height", "m", "any", "0 for ground, and otherwise height_above_surface", 0),
        _of_ground("height_in_tolerances", "", "any", "height_above_surface / the ground filter's tolerance", 0),
        *(
            _of_ground(
                f"ground_share_{side}m", "", "0 to 1", f"share of the points in {side} m that are ground", _reach(side)
            )
            for side in GROUND_WINDOWS
        ),
        _of_ground(
            "height_above_roof",
            "m",
            "any",
            f"z minus the plane of a roof cell within {ROOF_REACH} cells",
            _reach(1) + _ROOF_PLANE,
        ),
        *(
            _of_ground(
                f"roof_share_{side}m",
                "",
                "0 to 1",
                f"share of the points in {side} m, ground aside, that are within {ON_ROOF} m of a roof's plane",
                _reach(side) + _ROOF_PLANE,
            )
            for side in ROOF_WINDOWS
        ),
    )
}
