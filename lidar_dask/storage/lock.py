"""Keeps a second job out of a local output folder."""

import errno
import fcntl
import os
import socket
from contextlib import suppress
from pathlib import Path

from ..errors import RequestError
from .atomic import FULL, claim_file, remove_leftovers
from .store import Claim

LOCK = ".lidar-dask.lock"
NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


class FolderLock(Claim):
    """The system lifts the lock when this process ends, however it ends."""

    def __init__(self, folder: Path, job: str) -> None:
        self._folder, self._claim_file = folder, claim_file(folder, job)
        self._descriptor: int | None = None
        self.exclusive = False
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._descriptor = self._lock()
            os.ftruncate(self._descriptor, 0)
            os.write(self._descriptor, f"job {job}, process {os.getpid()} on {socket.gethostname()}".encode())
            if self.exclusive:
                remove_leftovers(folder)
            self._claim_file.touch()
        except OSError as error:
            with suppress(OSError):  # the lock is lifted even if its file cannot be removed
                self.release()
            cure = "Free some space, or choose" if error.errno in FULL else "Choose"
            raise RequestError(
                f"{folder} cannot be written: {error.strerror}. {cure} another folder with -o."
            ) from None

    def _lock(self) -> int:
        lock = self._folder / LOCK
        while True:
            descriptor = os.open(lock, os.O_RDWR | os.O_CREAT, 0o666)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                if error.errno in NO_LOCKS:
                    return descriptor
                holder = os.read(descriptor, 200).decode(errors="replace")
                os.close(descriptor)
                if not isinstance(error, BlockingIOError):
                    raise
                raise RequestError(
                    f"Another job is writing to {self._folder} ({holder}). Wait, cancel it, or choose another folder."
                ) from None
            # The holder before us may have removed the file between our open and our lock.
            if lock.exists() and os.path.samestat(os.fstat(descriptor), lock.stat()):
                self.exclusive = True
                return descriptor
            os.close(descriptor)

    def release(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is None:
            return
        try:
            self._claim_file.unlink(missing_ok=True)
            if self.exclusive:
                remove_leftovers(self._folder)
            (self._folder / LOCK).unlink(missing_ok=True)
        finally:
            os.close(descriptor)
