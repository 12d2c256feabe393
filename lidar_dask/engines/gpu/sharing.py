"""A user's code on the GPU: its stream, and PyTorch's share of the worker's pool."""

import importlib
import importlib.util
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import cupy as cp

from ..base import Session
from .device import device
from .memory import rmm_pool_size

_changing = threading.Lock()


@contextmanager
def shared(session: Session, may_use_pytorch: bool) -> Iterator[None]:
    """Surrounds a user's code. The session's work is complete when the block begins, and the code's when it ends."""
    _use_pool(may_use_pytorch)
    number = cp.cuda.runtime.getDevice()
    with _changing:
        stream = _stream_of(number)
    session.wait()
    try:
        with stream, _pytorch_on(stream):
            yield
    finally:
        device(number).events.wait_for(stream)


@cache
def _stream_of(gpu: int) -> Any:
    """All tiles use this one, since PyTorch holds a workspace of up to 32 MB for each stream in each thread."""
    return cp.cuda.Stream(non_blocking=True)


def _use_pool(will_be_imported: bool) -> None:
    """The pool holds most of the card, so PyTorch would starve outside it. It can change only before its first use."""
    if not rmm_pool_size() or not ("torch" in sys.modules or (will_be_imported and importlib.util.find_spec("torch"))):
        return
    with _changing:
        torch = importlib.import_module("torch")
        if torch.cuda.is_available() and not torch.cuda.is_initialized():
            from rmm.allocators.torch import rmm_torch_allocator

            torch.cuda.memory.change_current_allocator(rmm_torch_allocator)
            torch.cuda.init()


def _pytorch_on(stream: Any) -> AbstractContextManager[Any]:
    """Meanwhile this thread's tensors are computed and freed in order with CuPy's arrays on that stream."""
    torch = importlib.import_module("torch") if "torch" in sys.modules else None  # it waits for an import under way
    if torch is None or not torch.cuda.is_available():
        return nullcontext()
    return torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr))
