"""Local copies of remote files. They have no names, so even a killed process leaves none behind."""

import os
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from ..errors import OutputError
from .atomic import PartialFile
from .store import InputFile

_stand_in: ContextVar[dict[str, Callable[[], InputFile]] | None] = ContextVar("stand_in", default=None)


@contextmanager
def _scratch_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(
            f"The temporary folder {tempfile.gettempdir()} on {os.uname().nodename} cannot be written: "
            f"{error.strerror}. Lower --scratch-limit, or set TMPDIR to a larger disk."
        ) from None


class ScratchFile(PartialFile):
    """Its space is freed when nothing refers to it any more."""

    def __init__(self) -> None:
        with _scratch_errors(), tempfile.TemporaryFile(prefix="lidar-dask-") as file:
            self.descriptor = os.dup(file.fileno())
        self.close = weakref.finalize(self, os.close, self.descriptor)
        super().__init__(Path(tempfile.gettempdir()), self.descriptor)

    def write(self, offset: int, buffers: Sequence[Any]) -> int:
        with _scratch_errors():
            return super().write(offset, buffers)


class Copy(InputFile):
    def __init__(self) -> None:
        self._file, self.size, self.stamp = ScratchFile(), 0, ""

    def __reduce__(self) -> tuple[Any, ...]:
        """It cannot leave its process. Should Dask move a result that holds it, False arrives in its place."""
        return bool, ()

    def write(self, offset: int, data: memoryview) -> None:
        self.size = self._file.write(offset, [data])

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self._file.descriptor, size, offset)

    def read_into(self, offset: int, buffer: memoryview) -> int:
        return os.preadv(self._file.descriptor, [buffer], offset)

    def has_changed(self) -> bool:
        return False


@contextmanager
def standing_in(url: str, copy: Callable[[], InputFile]) -> Iterator[None]:
    """Meanwhile this thread gets `copy()` whenever it opens the URL."""
    token = _stand_in.set(own := {url: copy})
    try:
        yield
    finally:
        own.clear()  # a connection that was opened meanwhile keeps this thread's context, and would keep the copy
        _stand_in.reset(token)


def stand_in_for(url: str) -> InputFile | None:
    own = _stand_in.get()
    return own[url]() if own and url in own else None
