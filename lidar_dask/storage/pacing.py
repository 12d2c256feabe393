"""Spaces out the requests to each server. All of a job's workers ask one `Pacer`, on the scheduler."""

import ipaddress
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Protocol, TypeVar
from urllib.parse import urlsplit

from ..machine import host
from ..spec.settings import Settings

DEFAULT_RATE = 8.0  # requests a second; IGN refuses more than 10
SLOWED_GAPS = (0.05, 1.0)  # the least and the most seconds between requests, after a server has asked for a pause
RECOVERY = 0.9  # of that gap, with each request
MARGIN = 1.05  # requests do not arrive as evenly as they are sent
Item = TypeVar("Item")
Result = TypeVar("Result")


class Gate(Protocol):
    def ask_turn(self, server: str, gap: float) -> float:
        """0 if a request may go now, `gap` seconds before the next. Otherwise the seconds until it may ask again."""

    def hold_back(self, server: str, seconds: float) -> None:
        """The server has asked for a pause. It gets that from everybody, and fewer requests afterwards."""


@dataclass
class _Pace:
    next_request: float = 0.0
    held_until: float = 0.0
    gap: float = 0.0


class Pacer:
    """A `Gate` in this process."""

    def __init__(self) -> None:
        self._paces: dict[str, _Pace] = defaultdict(_Pace)
        self._lock = threading.Lock()

    def ask_turn(self, server: str, gap: float) -> float:
        with self._lock:
            pace, now = self._paces[server], time.monotonic()
            if (wait := max(pace.next_request, pace.held_until) - now) > 0:
                return wait
            pace.next_request, pace.gap = now + max(gap, pace.gap), pace.gap * RECOVERY
            return 0.0

    def hold_back(self, server: str, seconds: float) -> None:
        with self._lock:
            pace, now = self._paces[server], time.monotonic()
            if now > pace.held_until:  # requests that were under way together are refused together
                pace.gap = min(max(2 * pace.gap, SLOWED_GAPS[0]), SLOWED_GAPS[1])
            pace.held_until = max(pace.held_until, now + seconds)


_OWN_PACER = Pacer()
_limit: ContextVar[tuple[float | None, Gate]] = ContextVar("limit", default=(None, _OWN_PACER))


@contextmanager
def limited(rate: float | None, gate: Gate = _OWN_PACER) -> Iterator[None]:
    """For the requests of this thread. Without a rate, only HTTP servers on other machines get one."""
    token = _limit.set((rate, gate))
    try:
        yield
    finally:
        _limit.reset(token)


def parallel(function: Callable[[Item], Result], items: list[Item], settings: Settings, remote: bool) -> list[Result]:
    """`host.parallel`. Work on `remote` files waits more than it computes, and keeps to the job's limits instead."""
    if not remote:
        return host.parallel(function, items)

    def call(item: Item) -> Result:
        with limited(settings.request_rate):
            return function(item)

    with ThreadPoolExecutor(settings.downloads, "lidar-dask-request") as pool:
        return list(pool.map(call, items))


def server_of(url: str) -> str:
    return "/".join(url.split("/", 3)[:3])


def wait_for_turn(url: str) -> None:
    rate, gate = _limit.get()
    rate = rate or (DEFAULT_RATE if url.startswith("http") and not _is_loopback(url) else None)
    while wait := gate.ask_turn(server_of(url), MARGIN / rate if rate else 0.0):
        time.sleep(wait)


def hold_back(url: str, seconds: float) -> None:
    _limit.get()[1].hold_back(server_of(url), seconds)


def _is_loopback(url: str) -> bool:
    name = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"
