"""How the tiles in flight share a GPU's memory and the pinned buffers."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

from lidar_dask.cluster import compat
from lidar_dask.compute import memory
from lidar_dask.compute.executor import Executor
from lidar_dask.engines.base import Demand
from lidar_dask.machine.metrics import Meter
from lidar_dask.spec.settings import Settings

from ..clouds import street, write_las
from ..lasfiles import rechunk

ENOUGH = Demand(1 << 24, 1 << 24)


def test_memory_that_is_given_back_admits_a_session_that_waits(gpu):
    from lidar_dask.engines.gpu.memory import Budget, Share

    budgets = [Budget(lambda: 1000, lambda: None), Budget(lambda: 8000, lambda: None)]  # a job's, and the GPU's
    with ThreadPoolExecutor(1) as thread, ExitStack() as second, ExitStack() as first:
        share = Share(first, budgets, 700, 5000, 4)
        waiting = thread.submit(Share, second, budgets, 700, 5000, 4)
        assert [share.give_back(spare) for spare in (-5, 100)] == [0, 100] and not waiting.done()
        assert share.give_back(600) == 350 and share.size == 1000 // 4
        assert waiting.result(timeout=60).size == 700
    with ExitStack() as third:
        assert Share(third, budgets, 1, 5000, 1).size == 1000


def test_a_tile_that_gives_memory_back_has_the_same_output(run, gpu, tmp_path, monkeypatch):
    source = rechunk(write_las(tmp_path / "a.laz", *street(12_000)), [1000] * 12)
    monkeypatch.setattr(memory, "EFFICIENT_BATCH", 4000)
    monkeypatch.setattr(compat, "thread_count", lambda worker: 16)
    whole = run(source, tmp_path / "whole", device=gpu)
    shared = run(source, tmp_path / "shared", device=gpu, vram_limit="32MB")
    assert whole.tiles[0]["batches"] == 1 < shared.tiles[0]["batches"]
    assert shared.tiles[0]["notes"] == whole.tiles[0]["notes"]
    assert shared.outputs[0].read_bytes() == whole.outputs[0].read_bytes()


def test_carved_arrays_do_not_overlap_and_stay_within_their_slabs(gpu):
    from lidar_dask.engines.gpu.slabs import SLAB_BYTES

    size, meter = SLAB_BYTES // 3 - 1001, Meter()

    def carve(session):
        before = session.memory
        with session.carving(SLAB_BYTES):
            freed = session.xp.empty(size, np.uint8).data.ptr
            arrays = [session.xp.full(size, value, np.uint8) for value in range(4)]
        assert session.memory == before - SLAB_BYTES and arrays[0].data.ptr == freed
        return [np.unique(session.to_host(array)[:: size - 1]).tolist() for array in arrays]

    demand = Demand(2 * SLAB_BYTES, 2 * SLAB_BYTES)
    assert Executor(Settings.of({"device": gpu})).run(carve, meter, demand) == [[0], [1], [2], [3]]
    assert SLAB_BYTES + size <= meter.peak_bytes < SLAB_BYTES + 2 * size and not meter.notes


def test_small_arrays_arrive_whole_while_the_staging_buffer_fills_again_and_again(gpu):
    random = np.random.default_rng(0)
    kinds = [np.uint8, np.float16, np.bool_, np.int64] * 6
    arrays = [random.integers(0, 99, (random.integers(80_000), 3)).astype(kind)[::-1] for kind in kinds]

    def up_and_down(session):
        uploaded = [session.upload(array) for array in arrays]
        return [session.to_host(array) for array in uploaded]

    returned = Executor(Settings.of({"device": gpu})).run(up_and_down, Meter(), ENOUGH)
    assert all(np.array_equal(*pair) and pair[0].dtype == pair[1].dtype for pair in zip(returned, arrays, strict=True))


@pytest.fixture
def small_blocks(gpu, monkeypatch):
    """An executor whose arrays travel in many blocks, through only two buffers."""
    from lidar_dask.engines.gpu import transfer

    executor = Executor(Settings.of({"device": gpu}))
    monkeypatch.setattr(executor.engine._device, "buffers", transfer.BufferPool())
    monkeypatch.setattr(transfer, "BLOCK_BYTES", 1 << 16)
    monkeypatch.setattr(transfer, "MAX_BLOCKS", 2)
    monkeypatch.setattr(transfer, "MOST_STAGED", 1 << 16)
    return executor


def there_and_back(executor, data, consume, threads):
    executor.run(lambda session: session.download(session.upload(data), consume, threads), Meter(), ENOUGH)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("size", [1, 1 << 17, 1_000_003])
def test_every_block_arrives(small_blocks, threads, size):
    data, blocks = np.random.default_rng(size).integers(0, 256, size, np.uint8), {}
    there_and_back(small_blocks, data, lambda offset, block: blocks.update({offset: block.tobytes()}), threads)
    assert b"".join(blocks[offset] for offset in sorted(blocks)) == data.tobytes()


def test_a_write_that_fails_leaves_the_buffers_to_the_next(small_blocks):
    def fail(offset, block):
        raise OSError("The disk is full")

    data, offsets = np.zeros(1 << 18, np.uint8), []
    with pytest.raises(OSError, match="full"):
        there_and_back(small_blocks, data, fail, 1)
    there_and_back(small_blocks, data, lambda offset, block: offsets.append(offset), 1)
    assert offsets == [0, 1 << 16, 2 << 16, 3 << 16]
