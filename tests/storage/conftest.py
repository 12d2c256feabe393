import pytest

from lidar_dask.storage import retries

from ..servers import serving_folder


@pytest.fixture
def web(tmp_path, monkeypatch):
    pytest.importorskip("aiohttp", reason="needs the extra `remote`")
    monkeypatch.setattr(retries, "PAUSES", (0.01, 0.01, 0.02))
    with serving_folder(tmp_path / "web") as server:
        yield server
