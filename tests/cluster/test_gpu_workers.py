"""Workers of the GPU engine."""

import urllib.request

import pytest

from lidar_dask import start_cluster


@pytest.mark.gpu
def test_cupy_allocates_from_the_rmm_pool():
    def taken():
        import cupy
        import rmm

        resource = rmm.mr.get_current_device_resource()
        before, array = resource.get_allocated_bytes(), cupy.empty(50_000_000, "u1")
        return resource.get_allocated_bytes() - before >= array.nbytes, cupy.get_default_memory_pool().total_bytes()

    with start_cluster(vram_limit="1GB", dashboard_address="127.0.0.1:0") as client:
        assert type(client.cluster).__name__ == "LocalCUDACluster"
        assert set(client.run(taken).values()) == {(True, 0)}
        for page in ("gpu", "individual-rmm-memory", "individual-gpu-utilization", "lidar"):
            with urllib.request.urlopen(client.dashboard_link.replace("status", page)) as response:
                assert response.status == 200
