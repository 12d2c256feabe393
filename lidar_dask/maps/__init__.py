"""Terrain, surface, canopy and forest rasters: their values, written once for NumPy and CuPy, and their files."""
