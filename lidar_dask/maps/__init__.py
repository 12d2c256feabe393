"""Terrain, surface, canopy and forest rasters of a cloud, written once for NumPy and CuPy."""
