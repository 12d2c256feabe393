"""The first release's rule for units. It made every output whose provenance lists no correction of the units.

That rule took the WKT whatever the header said, let the keys override it, and missed a vertical part outside a
compound CRS. Where its result differs from today's, such an output is redone. So this code must not change.
"""

from .declaration import (
    GEOGRAPHIC_KEY,
    MODEL_KEY,
    PLAUSIBLE_UNITS,
    PROJECTED_KEY,
    PROJECTED_MODEL,
    UNITS_KEY,
    VERTICAL_KEY,
    VERTICAL_UNITS_KEY,
    horizontal,
    key_values,
    linear_units,
    parse,
)


def uncorrected_units(wkt: str, directory: bytes) -> tuple[float, float]:
    """The horizontal and vertical units under the first rule, in metres."""
    keys = key_values(directory)
    projected = PROJECTED_KEY in keys or keys.get(MODEL_KEY) == PROJECTED_MODEL
    crs = parse(wkt) or parse(f"EPSG:{keys.get(PROJECTED_KEY if projected else GEOGRAPHIC_KEY)}")
    axes = [] if crs is None or horizontal(crs).is_geographic else [a.unit_conversion_factor for a in crs.axis_info]
    axes = [size for size in axes if PLAUSIBLE_UNITS[0] < size < PLAUSIBLE_UNITS[1]]
    vertical = parse(f"EPSG:{keys.get(VERTICAL_KEY)}")
    heights = axes[2:] or ([vertical.axis_info[0].unit_conversion_factor] if vertical and vertical.is_vertical else [])
    keyed, keyed_height = (linear_units().get(keys.get(key, 0)) for key in (UNITS_KEY, VERTICAL_UNITS_KEY))
    across = keyed or (axes[0] if axes else 1.0)
    return across, keyed_height or (heights[0] if heights else across)
