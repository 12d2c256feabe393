"""Clusters and jobs, and the only importer of Dask."""
