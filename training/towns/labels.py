"""The ASPRS classes of made-up points."""

UNKNOWN, OTHER, GROUND, VEGETATION, BUILDING, BRIDGE = 0, 1, 2, 5, 6, 17
