"""Makes PyTorch, in a user's function, share a worker's pool and CuPy's stream."""

import importlib
import importlib.util
import sys
import threading
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from .memory import rmm_pool_size

_changing = threading.Lock()


def use_pool(will_be_imported: bool) -> None:
    """The pool holds most of the card, so PyTorch would starve outside it. It can change only before its first use."""
    if not rmm_pool_size() or not ("torch" in sys.modules or (will_be_imported and importlib.util.find_spec("torch"))):
        return
    with _changing:
        torch = importlib.import_module("torch")
        if torch.cuda.is_available() and not torch.cuda.is_initialized():
            from rmm.allocators.torch import rmm_torch_allocator

            torch.cuda.memory.change_current_allocator(rmm_torch_allocator)
            torch.cuda.init()


def on_stream(stream: Any) -> AbstractContextManager[Any]:
    """Meanwhile this thread's tensors are computed and freed in order with CuPy's arrays on that stream."""
    torch = importlib.import_module("torch") if "torch" in sys.modules else None  # it waits for an import under way
    if torch is None or not torch.cuda.is_available():
        return nullcontext()
    return torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr))
