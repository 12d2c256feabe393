"""What the page /lidar is made from, without a browser."""

import math
import time
from dataclasses import replace

import numpy as np
import pytest

from lidar_dask import start_cluster, submit
from lidar_dask.cluster import monitor, scheduler_plugin
from lidar_dask.cluster.compat import WorkerState
from lidar_dask.cluster.dashboard.jobs import option
from lidar_dask.cluster.dashboard.page import Page
from lidar_dask.cluster.dashboard.stages import bottleneck
from lidar_dask.cluster.dashboard.tile_map import arrange
from lidar_dask.machine.metrics import STAGES
from lidar_dask.reporting.records import Status, TileRecord
from lidar_dask.reporting.update import Update

from ..processes import row_of_tiles
from ..reporting.test_state import state_of

DONE = TileRecord(input="a.laz", output="b.laz", context=False, points=1, status=Status.DONE)


def eight_gpus():
    """GPU n is 12 n % busy, and uses 5 + 9 n GB."""
    return [
        WorkerState(
            f"tls://192.0.2.1:{40000 + n}",
            str(n),
            None,
            16,
            16,
            {
                "gpu_name": "NVIDIA H100 80GB HBM3",
                "gpu_utilization": 12 * n,
                "rmm": {"rmm-used": (5 + 9 * n) * 10**9, "rmm-total": 72 * 10**9},
            },
        )
        for n in range(8)
    ]


def test_tiles_without_a_place_stand_below_the_others():
    boxes = [[500, 500, 510, 510], None, [math.nan] * 4, [9, 9, 0, 0], [0, 0, math.inf, 1], [510, 500, 520, 510]]
    drawn, shortened = arrange(boxes)
    assert not shortened and drawn[[0, 5]].tolist() == [[0, 0, 10, 10], [10, 0, 20, 10]]
    assert (drawn[1:5, 3] < 0).all() and len(np.unique(drawn, axis=0)) == 6 and arrange([])[0].shape == (0, 4)


@pytest.mark.parametrize(
    ("slow", "codec", "words"),
    [
        ("write", "gpu", "the disk"),
        ("decode", "host", "the host codec"),
        ("decode", "gpu", "the GPU"),
        ("download", "gpu", "transfers"),
    ],
)
def test_the_limit_in_words(slow, codec, words):
    seconds = dict.fromkeys(STAGES, 0.01) | {slow: 1}
    tile = replace(DONE, seconds=seconds, engine="gpu", decoder=codec, encoder=codec)
    assert bottleneck([tile]).startswith(f"Limited by {words}")


def test_the_history_is_bounded():
    own = monitor.Monitor(eight_gpus)
    for _ in range(30):
        state = state_of([])
        state.end()
        own.check_in("client", state.take_update(), False, False)
    for tile in range(700):
        own.check_in("client", Update("", state.progress(), settled={tile: DONE}), False, False)
        own.sample()
    assert len(own.jobs) == monitor.MAX_ENDED_JOBS and len(own.jobs[state.id].recent) == monitor.MAX_RECENT_TILES
    assert [len(samples) for samples in own.samples.values()] == [monitor.MAX_SAMPLES] * 8


def test_a_long_job_that_ends_last_is_not_the_first_to_be_forgotten():
    own, long = monitor.Monitor(list), state_of([1])
    own.check_in("client", long.take_update(), False, False)
    for state in [*(state_of([]) for _ in range(monitor.MAX_ENDED_JOBS)), long]:
        state.end()
        own.check_in("client", state.take_update(), False, False)
    assert len(own.jobs) == monitor.MAX_ENDED_JOBS
    assert option(own.jobs[long.id]) == f"Job {long.id} (submit, out): done"


@pytest.mark.gpu
def test_real_gpu_figures_reach_the_page(tmp_path):
    tiles = row_of_tiles(tmp_path / "in", 4, 500_000)

    def peak(field):
        return max((getattr(sample, field) for history in own.samples.values() for sample in list(history)), default=0)

    async def shown():
        page = Page(own)
        page.update()
        return [page.root.select_one({"name": name}) for name in ("pace", "workers", "stages")]

    with start_cluster(vram_limit="4GB", dashboard_address="127.0.0.1:0") as client:
        own, end = client.cluster.scheduler.plugins[scheduler_plugin.NAME].monitor, time.monotonic() + 60
        while time.monotonic() < end and not (peak("utilization") and peak("download_rate")):
            assert submit(tiles, tmp_path / "out", client=client, k=100, overwrite=True).wait().ok
        assert peak("utilization") > 0 and peak("upload_rate") > 0 and peak("download_rate") > 0
        pace, workers, stages = client.sync(shown)
    assert "GB/s" in pace.text and "with the GPU engine" in workers.text and "of 4 GB" in workers.text
    assert min(stages.data["upload"] + stages.data["download"]) > 0
