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
from fnmatch import fnmatchcase
from typing import NamedTuple

from .. import text
from ..errors import RequestError, TransferError
from . import uploads
from .atomic import PATTERN
from .bucket import Buckets, ConditionError, NotUnderstoodError, split
from .lock import LOCK, has_ended, holder_of
from .remote import NoSuchFileError
from .retries import PassingFault
from .store import Claim, Life, folder_taken

PULSE_SECONDS = 2.0
PULSES_TO_MISS = 10
LOOK_SECONDS = 0.25


class Lock(NamedTuple):
    job: str
    holder: str
    subfolders: list[str]
    etag: str


def read_lock(buckets: Buckets, folder: str) -> Lock | None:
    return _parsed_lock(*buckets.read(f"{folder}/{LOCK}"))


def _parsed_lock(data: bytes, etag: str) -> Lock | None:
    try:
        values = json.loads(data)
        return Lock(values["job"], values["holder"], values["subfolders"], etag)
    except (ValueError, KeyError, TypeError):
        return Lock("", "unknown", [], etag) if etag else None


def _quoted(etag: str, quotes: str) -> str:
    return quotes + etag.strip('"') + quotes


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
        self._url = f"{folder}/{LOCK}"
        self._etag_quotes: str | None = None  # what the server wants around an ETag; None if it lacks If-Match
        self._notes: dict[str, str] = {}  # the latest of each kind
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

    def notes(self) -> list[str]:
        return list(self._notes.copy().values())

    def _next_body(self) -> bytes:
        self._pulses += 1
        values = {"job": self._job, "holder": holder_of(self._job, os.getpid()), "subfolders": self._subfolders}
        return json.dumps(values | {"pulse": self._pulses}).encode()

    def _write_if(self, **condition: str) -> bool:
        """Whether the condition held. It never does on a server that rejects conditions."""
        try:
            self._buckets.call("put_object", self._url, Body=self._next_body(), **condition)
        except (ConditionError, NotUnderstoodError, NoSuchFileError):
            return False
        return True

    def _replace(self, lock: Lock) -> bool:
        """Writes over a lock unless that has changed. Ceph matches an ETag only if it comes without its quotes."""
        for quotes in ('"', ""):
            if self._write_if(IfMatch=_quoted(lock.etag, quotes)):
                self._etag_quotes = quotes
                return True
        return False

    def _take(self) -> None:
        old = read_lock(self._buckets, self._folder)
        if old and probe(self._buckets, self._folder, old.job) == Life.ALIVE:
            raise folder_taken(self._folder, old.holder)
        if not (old and self._replace(old)):
            self._write_if(IfNoneMatch="*")
        now = read_lock(self._buckets, self._folder)
        if now is None or now == old:  # the server rejects the condition
            self.exclusive = False
            self._buckets.call("put_object", self._url, Body=self._next_body())
        elif now.job != self._job:
            raise folder_taken(self._folder, now.holder)
        else:  # the pulse will need If-Match. Some servers reject it, and some ignore every condition
            self.exclusive = self._replace(now) and not self._write_if(IfNoneMatch="*")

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
        """A pulse that fails is not retried after growing pauses: the next one is its retry."""
        last_pulse = time.monotonic()
        while not self._released.wait(PULSE_SECONDS):
            try:
                lock = _parsed_lock(*self._buckets.read_once(self._url))
                if lock is None or lock.job != self._job:
                    what = f"taken over ({lock.holder})" if lock else "removed"
                    self._notes["lost"] = f"The folder's lock was {what}, so this job could write no more outputs."
                    return
                self._renew(lock)
                last_pulse = time.monotonic()
            except (TransferError, PassingFault) as fault:
                if (silence := time.monotonic() - last_pulse) > PULSES_TO_MISS * PULSE_SECONDS / 2:
                    self._notes["pulse"] = (
                        f"The folder's lock could not be renewed for {text.duration(silence)}, so a second job might "
                        f"have taken this one for dead. The cause: {str(fault).rstrip('.')}."
                    )

    def _renew(self, lock: Lock) -> None:
        condition = {} if self._etag_quotes is None else {"IfMatch": _quoted(lock.etag, self._etag_quotes)}
        try:
            self._buckets.once("put_object", self._url, Body=self._next_body(), **condition)
        except (ConditionError, NotUnderstoodError):
            if not condition or _parsed_lock(*self._buckets.read_once(self._url)) != lock:
                raise
            self._etag_quotes = None  # the condition was true, and a lock that stood still would be taken over
            self._notes["condition"] = "The server stopped taking conditional writes, so the lock was renewed without."
            self._renew(lock)

    def _clear_leftovers(self) -> None:
        """Our unfinished uploads, and the parts of huge files."""
        for name in list(self._buckets.keys(f"{self._folder}/", Delimiter="/")):
            if fnmatchcase(name, PATTERN):
                self._buckets.call("delete_object", f"{self._folder}/{name}")
            elif fnmatchcase(name, uploads.MARKERS):
                try:
                    uploads.abort_marked(self._buckets, self._folder, name)
                except TransferError as error:
                    self._notes["uploads"] = (
                        "An earlier job left unfinished uploads, which take up space until a job with the right "
                        f"s3:AbortMultipartUpload, or a lifecycle rule, clears them. {str(error).partition('. ')[0]}."
                    )

    def _stop_pulse(self) -> None:
        self._released.set()
        if self._thread.is_alive():
            self._thread.join()

    def _unlock(self, clear: bool = False) -> None:
        with suppress(TransferError):  # the next job then takes the lock over, and clears the uploads
            if (lock := read_lock(self._buckets, self._folder)) and lock.job == self._job:
                if clear:
                    self._clear_leftovers()
                self._buckets.call("delete_object", self._url)

    def release(self) -> None:
        if not self._released.is_set():
            self._stop_pulse()
            self._unlock(clear=True)
