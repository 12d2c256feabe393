"""The ground filter, and the features that come from rasters. Written once, for NumPy and CuPy alike."""
