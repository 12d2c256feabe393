"""The labels of the points that the built-in model learns from: ASPRS classes, and two partial labels."""

UNKNOWN, OTHER, GROUND, VEGETATION, BUILDING, BRIDGE = 0, 1, 2, 5, 6, 17
WATER = 9
OTHER_OR_PLANT, NOT_GROUND = 101, 102
