import itertools

import pytest

from lidar_dask.storage import retries

from ..servers import seaweed, serving_folder

SERIAL = itertools.count()


@pytest.fixture
def web(tmp_path, monkeypatch):
    pytest.importorskip("aiohttp", reason="needs the extra `remote`")
    monkeypatch.setattr(retries, "PAUSES", (0.01, 0.01, 0.02))
    with serving_folder(tmp_path / "web") as server:
        yield server


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    pytest.importorskip("s3fs", reason="needs the extra `remote`")
    with seaweed(tmp_path_factory.mktemp("s3")) as system:
        yield system


@pytest.fixture
def folder(s3, monkeypatch):
    monkeypatch.setattr("lidar_dask.storage.lease.PULSE_SECONDS", 0.1)
    monkeypatch.setattr("lidar_dask.storage.lease.LOOK_SECONDS", 0.05)
    monkeypatch.setattr("lidar_dask.storage.uploads.PART_BYTES", 5 << 20)
    return f"s3://survey/{next(SERIAL)}"
