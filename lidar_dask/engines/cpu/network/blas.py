"""Keeps BLAS to one thread while our own threads call it. Otherwise they queue for its threads, 50 times as slowly."""

import threading
from collections.abc import Callable, Sequence
from functools import cache

from threadpoolctl import ThreadpoolController

from ....machine import host

_controller = cache(ThreadpoolController)  # finding the libraries takes milliseconds
_limiting = threading.Lock()  # a limit may be the whole process's, so tiles take turns. Each fills the cores anyway


def parallel_with_blas(work: Callable[[slice], None], parts: Sequence[slice]) -> None:
    def limited(part: slice) -> None:
        with _controller().limit(limits=1, user_api="blas"):  # again, since under OpenMP each thread has its own limit
            work(part)

    with _limiting, _controller().limit(limits=1, user_api="blas"):
        host.parallel(limited, parts)
