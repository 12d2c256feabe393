import pytest

from lidar_dask import raster


@pytest.fixture
def make(client, tmp_path):
    """Runs a raster job, and returns the report."""

    def make(paths, output=tmp_path / "maps", device="cpu", **options):
        return raster(paths, output, client=client, device=device, **options).wait()

    return make
