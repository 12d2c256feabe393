"""The ground filter, and the features that come from rasters. In NumPy, and for a GPU in `fused`."""
