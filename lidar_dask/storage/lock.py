"""Keeps a second job out of a local output folder, and lets onlookers tell whether the first is alive.

A lock alone cannot tell that: it may be missing, hold on one machine only, or outlast a machine that has crashed.
So a job also keeps touching its claim file, and is alive only if it is seen to do so. No two clocks are compared.
"""

import errno
import fcntl
import os
import re
import socket
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from ..errors import RequestError
from .atomic import CLAIMS, FULL, claim_file, remove_leftovers
from .store import Claim, Life, folder_taken

LOCK = ".lidar-dask.lock"
NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
PULSE_SECONDS = 0.5
PROBE_SECONDS = 5  # some file systems keep times only to two seconds
LOOK_SECONDS = 0.1


class FolderLock(Claim):
    """The system lifts the lock when this process ends, however it ends."""

    def __init__(self, folder: Path, job: str, subfolders: Sequence[str] = ()) -> None:
        self._folder, self._claim_file = folder, claim_file(folder, job)
        self._descriptor: int | None = None
        self._released = threading.Event()
        self.exclusive = False
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._descriptor = self._lock()
            os.ftruncate(self._descriptor, 0)
            os.write(self._descriptor, holder_of(job, os.getpid()).encode())
            if self.exclusive:
                remove_leftovers(folder)
            self._claim_file.touch()
            if subfolders:
                self._claim_file.write_bytes(b"\0".join(map(os.fsencode, subfolders)))
        except OSError as error:
            with suppress(OSError):  # the lock is lifted even if its file cannot be removed
                self.release()
            cure = "Free some space, or choose" if error.errno in FULL else "Choose"
            raise RequestError(
                f"{folder} cannot be written: {error.strerror}. {cure} another folder with -o."
            ) from None
        threading.Thread(target=self._pulse, name=f"lidar-dask-claim-{job}", daemon=True).start()
        for other, rival in _nested_claims(folder, subfolders):
            if probe(other, rival) == Life.ALIVE:
                self.release()
                raise folder_taken(other, f"job {rival}, whose folders overlap this job's")

    def _pulse(self) -> None:
        while not self._released.wait(PULSE_SECONDS):
            with suppress(OSError):  # onlookers then find the job silent, and its tasks report what is wrong
                os.utime(self._claim_file)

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
                raise folder_taken(self._folder, holder) from None
            # The holder before us may have removed the file between our open and our lock.
            if lock.exists() and os.path.samestat(os.fstat(descriptor), lock.stat()):
                self.exclusive = True
                return descriptor
            os.close(descriptor)

    def release(self) -> None:
        self._released.set()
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


def _nested_claims(folder: Path, subfolders: Sequence[str]) -> list[tuple[Path, str]]:
    """The jobs that have claimed one of the subfolders, or a folder above together with one of ours."""
    own = {folder / name for name in ("", *subfolders)}
    above = {parent for path in own for parent in path.parents} | own
    found = []
    for other in above - {folder}:
        for job in claimants(other) if os.path.exists(other / LOCK) else ():
            with suppress(OSError):  # it was released just now, or belongs to another user
                names = os.fsdecode(claim_file(other, job).read_bytes()).split("\0")
                if not own.isdisjoint(other / name for name in ("", *names)):
                    found.append((other, job))
    return found


def holder_of(job: str, process: int) -> str:
    """The text of the lock file."""
    return f"job {job}, process {process} on {socket.gethostname()}"


def claimants(folder: Path) -> list[str]:
    prefix, suffix = CLAIMS.split("*")
    pulses = {}
    for path in folder.glob(CLAIMS):
        with suppress(FileNotFoundError):  # it was released just now
            pulses[path.name.removeprefix(prefix).removesuffix(suffix)] = _last_pulse(path)
    return sorted(pulses, key=pulses.__getitem__, reverse=True)


def probe(folder: Path, job: str) -> Life:
    """Never takes the lock, since a job that began at that moment would be refused."""
    path, start = claim_file(folder, job), time.monotonic()
    try:
        first = _last_pulse(path)
        while (waited := time.monotonic() - start) < PROBE_SECONDS:
            time.sleep(LOOK_SECONDS)
            if _last_pulse(path) != first:
                return Life.ALIVE
            # The pulse gets its chance first, since a container can hide a live process from us.
            if waited > 3 * PULSE_SECONDS and _process_is_gone(folder, job):
                return Life.GONE
    except FileNotFoundError:
        return Life.GONE
    return Life.SILENT


def _last_pulse(path: Path) -> int:
    """Opening the file makes NFS ask its server. A job's umask may forbid that, and then the times may lag."""
    try:
        with open(path, "rb") as file:
            return os.fstat(file.fileno()).st_mtime_ns
    except PermissionError:
        return path.stat().st_mtime_ns


def _process_is_gone(folder: Path, job: str) -> bool:
    """False if that cannot be told, as on another machine."""
    try:
        holder = (folder / LOCK).read_text(errors="replace")
    except OSError:
        return False
    return has_ended(holder, job)


def has_ended(holder: str, job: str) -> bool:
    """Whether a lock's text names the job, and a process of this machine that is no more."""
    found = re.search(r"process (\d{1,9}) ", holder)
    if found is None or holder != holder_of(job, int(found[1])):
        return False
    try:
        return psutil.Process(int(found[1])).status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)
