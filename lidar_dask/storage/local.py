"""The store for files on a local or mounted file system."""

import glob
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NoReturn

from ..errors import FileNotVisibleError, RequestError, TileError
from .atomic import PartialFile, partial_file
from .lock import FolderLock, claimants, probe
from .store import Claim, FileStatus, InputFile, Life, Store

SETTLING_SECONDS = 5  # a file younger than this could change again without getting a new time


def _stamp(status: os.stat_result) -> str:
    settled = time.time() - status.st_ctime > SETTLING_SECONDS
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}" if settled else ""


def _unlisted(error: OSError) -> NoReturn:
    raise RequestError(f"{error.filename} cannot be listed: {error.strerror}. Check its permissions.") from None


class LocalFile(InputFile):
    def __init__(self, descriptor: int) -> None:
        status = os.fstat(descriptor)
        self._descriptor, self._modified, self.size = descriptor, status.st_mtime_ns, status.st_size
        self.stamp = _stamp(status)

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self._descriptor, size, offset)

    def read_into(self, offset: int, buffer: memoryview) -> int:
        return os.preadv(self._descriptor, [buffer], offset)

    def has_changed(self) -> bool:
        return os.fstat(self._descriptor).st_mtime_ns != self._modified


class LocalStore(Store):
    def find(self, pattern: str, suffixes: tuple[str, ...]) -> list[str]:
        found = []
        fixed, parts = self.split_pattern(pattern)
        escaped = os.path.join(glob.escape(fixed), *parts) + "/" * pattern.endswith("/")
        for match in sorted(glob.glob(escaped, recursive=True)) if parts else filter(os.path.lexists, [pattern]):
            if os.path.isdir(match):
                try:
                    names = sorted(os.listdir(match))
                except OSError as error:
                    _unlisted(error)
                found += [os.path.join(match, n) for n in names if n.lower().endswith(suffixes) and n[0] != "."]
            elif match == pattern or match.lower().endswith(suffixes):
                found.append(match)
        return [os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path)) for path in found]

    def exists(self, path: str) -> bool:
        return os.path.lexists(path)

    def walk(self, folder: str, suffixes: tuple[str, ...], enters: Callable[[str], bool]) -> Iterator[str]:
        seen = set()  # links may form a loop
        for own, folders, files in (
            os.walk(folder, onerror=_unlisted, followlinks=True) if os.path.isdir(folder) else ()
        ):
            below = Path(own).relative_to(folder)
            seen.add(os.path.realpath(own))
            folders[:] = [
                name
                for name in sorted(folders)
                if name[0] != "." and os.path.realpath(Path(own, name)) not in seen and enters(str(below / name))
            ]
            if below.parts:
                yield from (str(below / n) for n in sorted(files) if n.lower().endswith(suffixes) and n[0] != ".")

    def stat(self, path: str) -> FileStatus | None:
        if not os.path.lexists(path):
            return None
        status = os.stat(path) if os.path.exists(path) else os.lstat(path)  # a link may lead nowhere
        readable = os.path.isfile(path) and os.access(path, os.R_OK)
        touched = max(status.st_ctime, os.lstat(path).st_ctime)
        identity = status.st_dev, status.st_ino
        return FileStatus(identity, status.st_size, readable, status.st_mtime, touched, _stamp(status))

    @contextmanager
    def open(self, path: str) -> Iterator[InputFile]:
        if not os.path.isfile(path) and os.path.exists(path):
            raise TileError("This is not a regular file. Give LAS or LAZ files.")
        try:
            descriptor = os.open(path, os.O_RDONLY)
        except FileNotFoundError:
            raise FileNotVisibleError(
                f"There is no such file on {os.uname().nodename}. Every worker must see it at {path}."
            ) from None
        except PermissionError:
            raise TileError("There is no permission to read the file. Change its mode or owner.") from None
        try:
            yield LocalFile(descriptor)
        finally:
            os.close(descriptor)

    def create(self, path: str, job: str | None = None) -> AbstractContextManager[PartialFile]:
        return partial_file(path, job)

    def append_lines(self, path: str, lines: bytes) -> None:
        """The file is closed each time, which is when NFS shows the lines to other machines."""
        descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666)
        try:
            size = os.lseek(descriptor, 0, os.SEEK_END)
            if size and os.pread(descriptor, 1, size - 1) != b"\n":  # a crash tore the last line
                lines = b"\n" + lines
            try:
                while lines:
                    lines = lines[os.write(descriptor, lines) :]
            except OSError:
                os.ftruncate(descriptor, size)
                raise
        finally:
            os.close(descriptor)

    def remove(self, path: str) -> None:
        Path(path).unlink(missing_ok=True)

    def free_bytes(self, folder: str) -> int:
        nearest = next(path for path in (Path(folder), *Path(folder).parents) if os.path.lexists(path))
        if not nearest.is_dir():
            raise RequestError(f"{nearest} is not a folder, so the outputs cannot go there. Choose another with -o.")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise RequestError(
                f"{nearest} cannot be written. Change its permissions, or choose another folder with -o."
            )
        return shutil.disk_usage(nearest).free

    def claim(self, folder: str, job: str, subfolders: Sequence[str] = ()) -> Claim:
        return FolderLock(Path(folder), job, subfolders)

    def claimants(self, folder: str) -> list[str]:
        return claimants(Path(folder))

    def probe_claim(self, folder: str, job: str) -> Life:
        return probe(Path(folder), job)
