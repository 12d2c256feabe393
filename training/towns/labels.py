"""The labels of the points that the built-in model learns from: ASPRS classes, and three partial labels."""

UNKNOWN, OTHER, GROUND, VEGETATION, BUILDING, BRIDGE = 0, 1, 2, 5, 6, 17
WATER = 9
OTHER_OR_PLANT, NOT_GROUND, PLANT_OR_BUILDING = 101, 102, 103
