"""Starting and joining Dask clusters, and what runs on their scheduler."""
