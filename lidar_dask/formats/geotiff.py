"""Cloud Optimized GeoTIFFs of one band, through rasterio."""
