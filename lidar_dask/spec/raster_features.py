"""The table of features that come from rasters of 1 m cells. `rasters/features.py` computes them."""

from dataclasses import dataclass

HEIGHT_WINDOWS = (1, 3, 9, 27)  # sides in metres. A window is a square of cells, centred on the point's own
RETURN_WINDOWS = (1, 3, 9)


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
        RasterFeature("height_above_surface", "m", "any", "z minus the ground filter's surface", 0, 0, True),
    )
}
