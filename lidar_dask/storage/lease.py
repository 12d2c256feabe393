"""Keeps a second job out of a folder in a bucket.

The lock is an object that a conditional write creates, so only one job can. Its owner rewrites it every few seconds.
Another job takes it over once it has seen it unchanged for much longer. No two clocks are compared.
"""

import json
import os
import posixpath
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from ..errors import RequestError, TransferError
from .atomic import PATTERN
from .bucket import Buckets, ConditionError, split
from .lock import LOCK, has_ended, holder_of
from .remote import NoSuchFileError
from .store import Claim, Life, folder_taken

PULSE_SECONDS = 2.0
PULSES_TO_MISS = 10
LOOK_SECONDS = 0.25
OUR_SUFFIXES = (".las", ".laz", ".parquet", ".json", ".jsonl", ".gz", ".partial")  # other uploads are left alone


class Lock(NamedTuple):
    job: str
    holder: str
    subfolders: list[str]
    etag: str


def read_lock(buckets: Buckets, folder: str) -> Lock | None:
    data, etag = buckets.read(f"{folder}/{LOCK}")
    try:
        values = json.loads(data)
        return Lock(values["job"], values["holder"], values["subfolders"], etag)
    except (ValueError, KeyError, TypeError):
        return Lock("", "unknown", [], etag) if etag else None


def folders_above(url: str) -> Iterator[str]:
    """The nearest first, down to the bucket."""
    while split(url)[1]:
        url = posixpath.dirname(url)
        yield url


def probe(buckets: Buckets, folder: str, job: str) -> Life:
    first, start = read_lock(buckets, folder), time.monotonic()
    while (waited := time.monotonic() - start) < PULSES_TO_MISS * PULSE_SECONDS:
        time.sleep(LOOK_SECONDS)
        now = read_lock(buckets, folder)
        if now is None or now.job != job:
            return Life.GONE
        if now != first:
            return Life.ALIVE
        # The pulse gets its chance first, since a container can hide a live process from us.
        if waited > 2 * PULSE_SECONDS and has_ended(now.holder, job):
            return Life.GONE
    return Life.SILENT


class Lease(Claim):
    def __init__(self, buckets: Buckets, folder: str, job: str, subfolders: Sequence[str]) -> None:
        self._buckets, self._folder, self._job, self._subfolders = buckets, folder, job, list(subfolders)
        self._cleared = {"", *subfolders}  # where unfinished uploads are ours, or a dead job's
        self._released, self._pulses = threading.Event(), 0
        self._thread = threading.Thread(target=self._pulse, name=f"lidar-dask-claim-{job}", daemon=True)
        try:
            self._take()
            self._thread.start()
            self._check_nested()
            self._clear_leftovers()
        except BaseException as error:
            self._stop_pulse()
            self._unlock()
            if isinstance(error, TransferError):
                raise RequestError(f"{folder} cannot be written. {error}") from None
            raise

    def _write(self, **condition: str) -> bool:
        """Whether the condition held."""
        self._pulses += 1
        values = {"job": self._job, "holder": holder_of(self._job, os.getpid()), "subfolders": self._subfolders}
        body = json.dumps(values | {"pulse": self._pulses}).encode()
        try:
            self._buckets.call("put_object", f"{self._folder}/{LOCK}", Body=body, **condition)
        except (ConditionError, NoSuchFileError):
            return False
        return True

    def _take(self) -> None:
        old = read_lock(self._buckets, self._folder)
        if old and probe(self._buckets, self._folder, old.job) == Life.ALIVE:
            raise folder_taken(self._folder, old.holder)
        self._cleared.update(old.subfolders if old else ())
        if not (old and self._write(IfMatch=old.etag)):
            self._write(IfNoneMatch="*")
        now = read_lock(self._buckets, self._folder)
        if now in (None, old):  # the server rejects every condition
            self.exclusive = False
            self._write()
        elif now and now.job != self._job:
            raise folder_taken(self._folder, now.holder)
        else:
            self.exclusive = not self._write(IfNoneMatch="*")  # some servers ignore conditions

    def _check_nested(self) -> None:
        """Refuses if a job in a folder above or below writes to one of ours."""
        own = {self._folder, *(f"{self._folder}/{name}" for name in self._subfolders)}
        for other in sorted((own | {above for folder in own for above in folders_above(folder)}) - {self._folder}):
            try:
                lock = read_lock(self._buckets, other)
            except TransferError:  # our rights may end at our own folder
                continue
            theirs = [other, *(f"{other}/{name}" for name in lock.subfolders)] if lock else []
            if lock and not own.isdisjoint(theirs) and probe(self._buckets, other, lock.job) == Life.ALIVE:
                raise folder_taken(other, lock.holder)

    def _pulse(self) -> None:
        while not self._released.wait(PULSE_SECONDS):
            with suppress(TransferError):  # the job's tasks report what is wrong
                lock = read_lock(self._buckets, self._folder)
                if lock is None or lock.job != self._job:
                    return
                self._write(**({"IfMatch": lock.etag} if self.exclusive else {}))

    def _clear_leftovers(self) -> None:
        """Unfinished uploads, and the parts of huge files."""
        prefix, _, suffix = f"{self._folder}/{PATTERN}".rpartition("*")
        for rest in [rest for rest in self._buckets.keys(prefix) if rest.endswith(suffix)]:
            self._buckets.call("delete_object", prefix + rest)
        for key, upload in list(self._buckets.uploads(f"{self._folder}/")):
            if posixpath.dirname(key) in self._cleared and key.endswith(OUR_SUFFIXES):
                with suppress(NoSuchFileError):
                    self._buckets.call("abort_multipart_upload", f"{self._folder}/{key}", UploadId=upload)

    def _stop_pulse(self) -> None:
        self._released.set()
        if self._thread.is_alive():
            self._thread.join()

    def _unlock(self, clear: bool = False) -> None:
        with suppress(TransferError):  # the next job then takes the lock over, and clears the uploads
            if (lock := read_lock(self._buckets, self._folder)) and lock.job == self._job:
                if clear:
                    self._clear_leftovers()
                self._buckets.call("delete_object", f"{self._folder}/{LOCK}")

    def release(self) -> None:
        if not self._released.is_set():
            self._stop_pulse()
            self._unlock(clear=True)
