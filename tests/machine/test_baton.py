"""Threads that want the baton run one at a time, and none waits for ever."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from lidar_dask.machine import baton as module
from lidar_dask.machine.baton import Baton


def has_it(baton):
    with baton.held():
        return baton.is_mine


@pytest.fixture
def other():
    with ThreadPoolExecutor(1) as thread:
        yield thread


def test_another_thread_runs_once_the_baton_is_passed_on(other, monkeypatch):
    monkeypatch.setattr(module, "LONGEST_SECONDS", 20)
    baton = Baton()
    with baton.held():
        waiting = other.submit(has_it, baton)
        with pytest.raises(TimeoutError):
            waiting.result(0.05)
        with baton.passed_on(), baton.passed_on():
            assert waiting.result() and not baton.is_mine
        assert baton.is_mine
    assert not baton.is_mine


def test_others_go_on_without_a_baton_that_is_kept(other):
    baton = Baton()
    with baton.held():
        assert other.submit(has_it, baton).result() is False
    assert other.submit(has_it, baton).result()


def test_an_error_gives_it_up(other):
    baton = Baton()
    with pytest.raises(MemoryError), baton.held(), baton.passed_on():
        raise MemoryError
    assert other.submit(has_it, baton).result()


def test_a_thread_that_wants_none_takes_none_after_a_wait():
    baton = Baton()
    with baton.held(False):
        with baton.passed_on():
            pass
        assert not baton.is_mine
