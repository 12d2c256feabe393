"""A job's hold on its output folder."""

import errno
import fcntl
import json
import os
import socket
from pathlib import Path

from ..errors import RequestError
from ..storage.atomic import claim, partial_file, remove_leftovers
from ..tiles.halo import Location

LOCK = ".lidar-dask.lock"
PLACES = ".lidar-dask-footprints.json"
PLACES_VERSION = 1
NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


class Folder:
    """Locked against other jobs. The system lifts the lock when this process ends, however it ends."""

    def __init__(self, path: str, job: str) -> None:
        self.path, self.locked, self._released = Path(path), False, False
        self._claim = claim(self.path, job)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._descriptor = self._lock()
            os.ftruncate(self._descriptor, 0)
            os.write(self._descriptor, f"job {job}, process {os.getpid()} on {socket.gethostname()}".encode())
            if self.locked:
                remove_leftovers(self.path)
            self._claim.touch()
        except OSError as error:
            raise RequestError(f"{path} cannot be written: {error.strerror}. Choose another folder with -o.") from None

    def _lock(self) -> int:
        lock = self.path / LOCK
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
                    f"Another job is writing to {self.path} ({holder}). Wait, cancel it, or choose another folder."
                ) from None
            # The holder before us may have removed the file between our open and our lock.
            if lock.exists() and os.path.samestat(os.fstat(descriptor), lock.stat()):
                self.locked = True
                return descriptor
            os.close(descriptor)

    def release(self) -> None:
        if self._released:
            return
        self._released = True
        try:
            self._claim.unlink(missing_ok=True)
            if self.locked:
                remove_leftovers(self.path)
            (self.path / LOCK).unlink(missing_ok=True)
        finally:
            os.close(self._descriptor)

    def read_places(self, units: str | None) -> dict[str, Location]:
        """Footprints from an earlier run. Only a cache: without it, tiles are read or decoded again."""
        try:
            stored = json.loads((self.path / PLACES).read_bytes())
            current = stored["version"] == PLACES_VERSION and stored["units"] == units
            return (
                {
                    path: Location(digest, boxes, stamp=stamp)
                    for path, (digest, boxes, stamp) in stored["places"].items()
                }
                if current
                else {}
            )
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return {}

    def write_places(self, units: str | None, places: dict[str, Location]) -> None:
        if not places:
            (self.path / PLACES).unlink(missing_ok=True)
            return
        stored = {path: [place.digest, place.footprint, place.stamp] for path, place in places.items()}
        with partial_file(self.path / PLACES) as file:
            file.write(0, [json.dumps({"version": PLACES_VERSION, "units": units, "places": stored}).encode()])
