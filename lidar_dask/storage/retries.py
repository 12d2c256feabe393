"""When a request that failed is made again."""

import random
import time
from collections import Counter
from collections.abc import Callable
from typing import TypeVar

from .. import text
from ..errors import TransferError
from . import pacing

PAUSES = (0.5, 1.0, 2.0, 4.0, 8.0, 16.0)  # seconds before each further try
PATIENCE_SECONDS = 900  # in all, with a server that asks for pauses
SHORTEST_HOLD = 0.2
FAILURES_OF_A_DEAD_SERVER = 8  # files in a row; further ones get a single try, until the server answers again
Result = TypeVar("Result")

_failures: Counter[str] = Counter()
_closed: dict[str, tuple[float, str]] = {}  # by server: until when it gets no request, and why


class PassingFault(Exception):
    """Another try may work."""

    def __init__(self, cause: str, throttled: bool = False, retry_after: float | None = None) -> None:
        super().__init__(cause)
        self.throttled, self.retry_after = throttled, retry_after


def with_retries(url: str, request: Callable[[], Result], progress: Callable[[], int] = lambda: 0) -> Result:
    """Makes a request in its turn. One that fails after further `progress` begins its count of tries anew."""
    server, held, reached = pacing.server_of(url), 0.0, progress()
    failed = Counter[bool]()  # by whether the server asked for a pause, which uses up none of the other tries
    while True:
        pacing.wait_for_turn(url)
        closed_until, refusal = _closed.get(server, (0.0, ""))
        if time.monotonic() < closed_until:
            raise TransferError(refusal)
        try:
            result = request()
        except PassingFault as own:
            fault = own
        except TransferError:
            del _failures[server]
            raise
        else:
            del _failures[server]
            return result
        if progress() > reached:
            failed, reached = Counter(), progress()
            continue
        if fault.retry_after is not None and fault.retry_after > PATIENCE_SECONDS:
            raise _leave_alone(server, fault.retry_after)
        pause = PAUSES[min(failed[fault.throttled], len(PAUSES) - 1)] * random.uniform(1, 1.25)
        failed[fault.throttled] += 1
        if fault.throttled:
            pause = pause if fault.retry_after is None else max(fault.retry_after, SHORTEST_HOLD)
            held += pause
        spent = held > PATIENCE_SECONDS or failed[False] > len(PAUSES)
        if spent or _failures[server] >= FAILURES_OF_A_DEAD_SERVER:
            _failures[server] += 1
            cure = "Lower --request-rate" if fault.throttled else "Check the server and the network"
            raise TransferError(f"{server} keeps failing: {fault}. {cure}, and run the same command again later.")
        if fault.throttled:
            pacing.hold_back(url, pause)
        else:
            time.sleep(pause)


def _leave_alone(server: str, seconds: float) -> TransferError:
    """The server wants a longer pause than a job can wait. Its other files then fail too, without a request."""
    refusal = (
        f"{server} asks for a pause of {text.duration(seconds)}. Run the same command again after that, with a "
        "lower --request-rate."
    )
    _closed[server] = time.monotonic() + PATIENCE_SECONDS, refusal
    return TransferError(refusal)
