"""Files that appear under their name only when they are complete."""

import errno
import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..errors import OutputError

PATTERN = ".lidar-dask-*.partial"
FULL = (errno.ENOSPC, errno.EDQUOT)
UNWRITABLE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOENT, errno.ENOTDIR)
MAX_BUFFERS = 1024  # in one system call


class PartialFile:
    def __init__(self, path: Path, descriptor: int) -> None:
        self.path, self.descriptor = path, descriptor

    def clear(self) -> None:
        os.ftruncate(self.descriptor, 0)
        os.lseek(self.descriptor, 0, os.SEEK_SET)

    def size(self) -> int:
        return os.fstat(self.descriptor).st_size

    def write(self, offset: int, buffers: Sequence[Any]) -> int:
        """Writes byte buffers end to end, and returns where they stop. Safe from several threads."""
        views = [view for view in map(memoryview, buffers) if len(view)]
        first = 0
        while first < len(views):
            written = os.pwritev(self.descriptor, views[first : first + MAX_BUFFERS], offset)
            offset += written
            while first < len(views) and written >= len(views[first]):
                written -= len(views[first])
                first += 1
            if written:
                views[first] = views[first][written:]
        return offset


@contextmanager
def partial_file(final: str | Path) -> Iterator[PartialFile]:
    """The data reaches the disk before the name does, so not even a power cut leaves half a file under it."""
    folder = Path(final).parent
    path = folder / PATTERN.replace("*", secrets.token_hex(8))
    try:
        with open(path, "xb+", buffering=0) as file:
            yield PartialFile(path, file.fileno())
            os.fsync(file.fileno())
        os.replace(path, final)
    except OSError as error:
        if error.errno in FULL:
            raise OutputError(f"The disk of {folder} is full. Free some space, or choose another folder.") from None
        if error.errno in UNWRITABLE:
            raise OutputError(
                f"{folder} cannot be written on {os.uname().nodename}: {error.strerror}. "
                "Every worker must see that folder, and be allowed to write in it."
            ) from None
        raise
    finally:
        with suppress(OSError):  # it is renamed, or the next job clears it away
            path.unlink()


def remove_leftovers(folder: Path) -> None:
    for path in folder.glob(PATTERN):
        path.unlink(missing_ok=True)
