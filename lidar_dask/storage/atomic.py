"""Files that appear under their name only when they are complete."""

import errno
import mmap
import os
import secrets
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import OutputError

PATTERN, CLAIMS = ".lidar-dask-*.partial", ".lidar-dask-*.job"
FULL = (errno.ENOSPC, errno.EDQUOT)
UNWRITABLE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOENT, errno.ENOTDIR)
MAX_BUFFERS = 1024  # in one system call
WRITING_THREADS = 3  # for a file on any file system but these:
# they admit one buffered write to a file at a time, and threads that wait in the kernel spin on a core.
SERIAL_FILE_SYSTEMS = ("tmpfs", "ext4", "xfs", "btrfs", "overlay")
MAPPING_THREADS, LEAST_MAPPED = 4, 1 << 22  # for a huge file on a RAM disk; bytes of a write


@cache
def _file_system(device: int) -> str | None:
    mounts = Path("/proc/self/mountinfo")
    lines = mounts.read_text(errors="replace").splitlines() if mounts.exists() else []
    number = f"{os.major(device)}:{os.minor(device)}"
    return next((line.partition(" - ")[2].split()[0] for line in lines if line.split()[2] == number), None)


class PartialFile:
    def __init__(self, folder: Path, descriptor: int) -> None:
        self.folder, self._descriptor = str(folder), descriptor
        self._file_system, self._is_mapped = _file_system(os.fstat(descriptor).st_dev), False
        serial = self._file_system in SERIAL_FILE_SYSTEMS
        self._turn = threading.Lock() if serial else nullcontext()
        self.writing_threads = 1 if serial else WRITING_THREADS  # that it gains from

    def expect_huge(self) -> None:
        """On a RAM disk, several threads then copy into the file's pages. That is quicker, and takes more cores."""
        if self._file_system == "tmpfs":
            self._is_mapped, self.writing_threads = True, MAPPING_THREADS

    def clear(self) -> None:
        os.ftruncate(self._descriptor, 0)

    def size(self) -> int:
        return os.fstat(self._descriptor).st_size

    def write(self, offset: int, buffers: Sequence[Any]) -> int:
        """Writes byte buffers end to end, and returns where they stop. Safe from several threads."""
        views = [memoryview(buffer) for buffer in buffers if len(buffer)]
        if self._is_mapped and (size := sum(view.nbytes for view in views)) >= LEAST_MAPPED:
            return self._write_mapped(offset, size, views)
        first = 0
        while first < len(views):
            with self._turn:
                written = os.pwritev(self._descriptor, views[first : first + MAX_BUFFERS], offset)
            offset += written
            while first < len(views) and written >= len(views[first]):
                written -= len(views[first])
                first += 1
            if written:
                views[first] = views[first][written:]
        return offset

    def _write_mapped(self, offset: int, size: int, views: list[memoryview]) -> int:
        with self._turn:
            os.posix_fallocate(self._descriptor, offset, size)  # a full disk is an error here, and not a signal below
        before = offset % mmap.ALLOCATIONGRANULARITY
        with mmap.mmap(self._descriptor, before + size, offset=offset - before) as pages:
            pieces = [np.frombuffer(view, np.uint8) for view in views]
            np.concatenate(pieces, out=np.frombuffer(pages, np.uint8, size, before))  # without the GIL
        return offset + size


@contextmanager
def partial_file(final: str | Path, job: str | None = None) -> Iterator[PartialFile]:
    """The data reaches the disk before the name does, so not even a power cut leaves half a file under it.

    With a `job`, the folder must still hold its claim. A task can outlive its job, and meet the next one's outputs.
    Bound for a subfolder, the file waits beside that claim, where the next job looks for leftovers.
    """
    claimed = (folder for folder in Path(final).parents if job is not None and os.path.exists(claim_file(folder, job)))
    folder = next(claimed, Path(final).parent)
    path = folder / PATTERN.replace("*", secrets.token_hex(8))
    try:
        with open(path, "xb+", buffering=0) as file:
            yield PartialFile(folder, file.fileno())
            os.fsync(file.fileno())
        if job is not None and not claim_file(folder, job).exists():
            raise OutputError(
                f"On {os.uname().nodename}, {folder} lacks this job's claim file. Every worker must see the same "
                "folder at that path, and nothing else may clear it or write to it."
            )
        if folder != Path(final).parent:
            Path(final).parent.mkdir(parents=True, exist_ok=True)
        os.replace(path, final)
    except OSError as error:
        if error.errno in (errno.EXDEV, errno.EEXIST):
            raise OutputError(
                f"{Path(final).parent} is not a folder on the file system of {folder}. Move it, or choose another "
                "folder with -o."
            ) from None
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


def claim_file(folder: Path, job: str) -> Path:
    return folder / CLAIMS.replace("*", job)


def remove_leftovers(folder: Path) -> None:
    """Claims go first: a task that saw its claim a moment ago then finds its partial file gone, and fails."""
    for path in chain(folder.glob(CLAIMS), folder.glob(PATTERN)):
        path.unlink(missing_ok=True)
