"""The commands, and the only code that prints or exits."""

import gc
import importlib
import logging
import os
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from ..errors import LidarDaskError
from ..machine.system import require_supported
from ..text import printable
from .flags import naming_flags
from .parser import build_parser

WRONG_REQUEST, INTERRUPTED, PIPE_CLOSED = 2, 130, 141
# They log tracebacks when a cluster goes away, which we report in a line.
NOISY_LOGGERS = ("distributed", "distributed.client", "tornado.application", "asyncio")


def _load(module: str) -> ModuleType:
    """Imports a command once it is chosen, so that --help does not wait for Dask. Collecting garbage slows it."""
    gc.disable()
    try:
        return importlib.import_module(f".{module}", __name__)
    finally:
        gc.freeze()
        gc.enable()


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(line_buffering=True, errors="backslashreplace")
    options = vars(build_parser().parse_args(arguments))
    with naming_flags():
        return _run(options)


def _run(options: dict[str, Any]) -> int:
    module, _, name = options.pop("command").partition(".")
    try:
        require_supported()
        command = getattr(_load(module), name)
        for noisy in NOISY_LOGGERS:
            logging.getLogger(noisy).setLevel(logging.CRITICAL)
        return command(**options)
    except LidarDaskError as error:
        print(f"lidar-dask: {printable(error)}", file=sys.stderr)
        return WRONG_REQUEST
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits
        return PIPE_CLOSED
    finally:
        gc.freeze()  # else Python spends tenths of a second on collecting garbage as it exits
