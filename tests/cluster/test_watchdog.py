"""Frozen workers are replaced, and slow ones are not."""

import asyncio

import pytest

from lidar_dask import start_cluster, submit
from lidar_dask.cluster import compat, scheduler_plugin, watchdog
from lidar_dask.cluster.compat import ProcessState, WorkerState

from ..processes import contents, logged, meddling, row_of_tiles, until

TROUBLE = """
if task == "enrich" and name == "t01.laz" and not (here / "froze").exists():
    (here / "froze").touch()
    os.kill(os.getpid(), signal.SIGSTOP)
if task == "enrich" and name == "slow.laz":
    import ctypes
    ctypes.PyDLL(None).sleep(6)  # with the GIL
"""
TROUBLES = ("worker_silent", "worker_frozen", "worker_lost", "worker_back")


@pytest.mark.slow
def test_a_frozen_worker_is_replaced_and_a_slow_one_is_not(run, tmp_path, monkeypatch):
    tiles = row_of_tiles(tmp_path / "in", 3, 300)
    run(tiles, tmp_path / "calm")
    monkeypatch.setattr(watchdog, "ROUND_SECONDS", 0.1)  # ten times as fast
    monkeypatch.setenv("PYTHONPATH", meddling(tmp_path / "meddle", TROUBLE)["PYTHONPATH"])
    with start_cluster(device="cpu", dashboard_address="127.0.0.1:0") as client:
        (first,) = client.nthreads()
        job = submit(tiles, tmp_path / "out", client=client)
        until(lambda: "stopped" in (scheduler_plugin.status(client).workers[0].trouble or ""))
        assert job.wait(120).ok and contents(tmp_path / "out") == contents(tmp_path / "calm")
        silent, frozen, lost = [own for own in logged(tmp_path / "out", *TROUBLES) if own["worker"] == first][-3:]
        assert [own["event"] for own in (silent, frozen, lost)] == list(TROUBLES[:3]) and "t01.laz" in frozen["tiles"]
        (second,) = [own["worker"] for own in logged(tmp_path / "out", "worker_back") if own["replaces"] == first]
        assert "t01.laz" in [own["tile"] for own in logged(tmp_path / "out", "tile_retried")]

        assert submit(tiles[0].rename(tmp_path / "slow.laz"), tmp_path / "slow", client=client).wait(120).ok
        told = logged(tmp_path / "slow", *TROUBLES)
        assert "left to go on" in told[0]["finding"] and {own["event"] for own in told} <= {
            "worker_silent",
            "worker_back",
        }
        assert list(client.nthreads()) == [second]


@pytest.mark.parametrize(
    ("nanny", "process", "speaks_at", "expected"),
    [
        ("n", lambda second: ProcessState(1, True, 0), None, ["worker_silent", "worker_frozen", "replace_worker"]),
        ("n", lambda second: ProcessState(1, True, 0), 25, ["worker_silent", "worker_back"]),
        ("n", lambda second: ProcessState(1, False, second), None, ["worker_silent", "vouch_for_worker"]),
        ("n", lambda second: ProcessState(1, second == 100, 0), None, ["worker_silent"]),
        ("n", lambda second: None, None, ["worker_silent", "worker_frozen", "drop_worker"]),
        (None, None, None, ["worker_silent"]),
    ],
    ids=["stopped", "continued", "computing", "stopped for a moment", "machine down", "no nanny"],
)
def test_ten_minutes_of_silence(monkeypatch, nanny, process, speaks_at, expected):
    firsts, second = {}, 0

    def note(name):
        firsts.setdefault(name, second)

    def worker_states(scheduler):
        return [WorkerState("w", "0", nanny, 1, 1, {}, second if speaks_at and second >= speaks_at else 0)]

    async def watch():
        nonlocal second
        own = watchdog.Watchdog(None, lambda event: note(event.name))
        while (second := second + watchdog.ROUND_SECONDS) < 600:
            own.look()
            for _ in range(3):
                await asyncio.sleep(0)

    monkeypatch.setattr(compat, "worker_states", worker_states)
    monkeypatch.setattr(compat, "ask_nanny", lambda *arguments: asyncio.sleep(0, process(second)))
    monkeypatch.setattr(compat, "vouch_for_worker", lambda *arguments: note("vouch_for_worker"))
    for name in ("replace_worker", "drop_worker"):
        monkeypatch.setattr(compat, name, lambda *arguments, name=name: asyncio.sleep(0, note(name)))
    asyncio.run(watch())
    assert list(firsts) == expected and firsts["worker_silent"] + watchdog.ANSWER_SECONDS < 60
    assert firsts.get("replace_worker", 0) < 60
