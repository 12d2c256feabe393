"""Makes messages name flags on the command line.

A message is often made on a worker, or read from a log, where nobody knows who will see it. So it names an option as
Python does, in backticks: `vram_limit`, or `ground='auto'`. Here those become --vram-limit and --ground auto.
"""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast

from ..spec.settings import OPTIONS

NAMES = "|".join([*OPTIONS, "classes", "per_class", "seed", "learner"])  # the last are those of `train`
NAMED_OPTION = re.compile(rf"`({NAMES})(?:='?([^`']+)'?)?`")
REFUSED_VALUE = re.compile(rf"(?<=^lidar-dask: )({NAMES})()(?= cannot be ['\"\[\d-])")


def with_flags(message: str) -> str:
    def flag(found: re.Match[str]) -> str:
        name, value = found[1].replace("_", "-"), found[2]
        return f"--no-{name}" if value == "False" else f"--{name} {value}" if value and value != "True" else f"--{name}"

    return NAMED_OPTION.sub(flag, REFUSED_VALUE.sub(flag, message))


class _Stream:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(with_flags(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def naming_flags() -> Iterator[None]:
    """For all that is printed meanwhile. A stream that was closed at the start is None, and stays so."""
    out, err = (stream and cast(TextIO, _Stream(stream)) for stream in (sys.stdout, sys.stderr))
    with redirect_stdout(out), redirect_stderr(err):
        yield
