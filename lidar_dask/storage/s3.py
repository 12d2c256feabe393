"""The store for S3. An output is written to scratch space, and becomes an object only when all of it is uploaded."""

import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import accumulate

from fsspec.utils import glob_translate

from ..errors import OutputError, RequestError, TransferError
from ..spec.url import plain_key
from ..text import without_secrets
from . import lease, uploads
from .atomic import PartialFile
from .bucket import Buckets, EmptyRangeError, RefusedError, split
from .remote import Answer, NoSuchFileError, RemoteStore, blocks_of
from .scratch import ScratchFile
from .store import Claim, FileStatus, Life

SOME_KEYS = 10  # in a page, when any key will do


@contextmanager
def _writing(url: str) -> Iterator[None]:
    try:
        yield
    except TransferError as error:
        raise OutputError(f"{url} cannot be written from {os.uname().nodename}. {error}") from None


class S3Store(RemoteStore):
    append_seconds = 2.0

    def __init__(self) -> None:
        super().__init__()
        self._buckets = Buckets()

    # Reading

    @contextmanager
    def get(self, url: str, start: int, stop: int | None) -> Iterator[Answer]:
        wanted = {"Range": f"bytes={start}-{'' if stop is None else stop - 1}"} if start or stop else {}
        try:
            response = self._buckets.once("get_object", url, **wanted)
        except EmptyRangeError:
            yield Answer(0, "")
            return

        async def release() -> None:
            await response["Body"].__aexit__(None, None, None)

        part = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.get("ContentRange", ""))
        start, size = (int(part[1]), int(part[2])) if part else (0, response["ContentLength"])
        try:
            yield Answer(size, response.get("ETag", ""), True, start, blocks_of(response["Body"], self._buckets.run))
        finally:
            self._buckets.run(release)

    def stat(self, path: str) -> FileStatus | None:
        with suppress(NoSuchFileError):
            found = self._buckets.call("head_object", path)
            size, modified = found["ContentLength"], found["LastModified"].timestamp()
            return FileStatus(str(path), size, True, modified, modified, Answer(size, found.get("ETag", "")).stamp)
        return None

    def _keys(self, prefix: str, **parameters: object) -> Iterator[str]:
        try:
            yield from self._buckets.keys(prefix, **parameters)
        except TransferError as error:
            raise RequestError(f"{without_secrets(prefix)} cannot be listed. {error}") from None

    def _has_keys(self, folder: str) -> bool:
        return next(self._keys(f"{folder}/", MaxKeys=SOME_KEYS), None) is not None

    def exists(self, path: str) -> bool:
        try:
            with suppress(RefusedError):  # some policies hide that a file is absent. A listing then names any fault
                if self.stat(path):
                    return True
        except TransferError as error:
            raise RequestError(f"{without_secrets(path)} cannot be read. {error}") from None
        return self._has_keys(path)

    def find(self, pattern: str, suffixes: tuple[str, ...]) -> list[str]:
        fixed, parts = self.split_pattern(pattern)
        if parts:
            if pattern.endswith("/"):  # it matches folders, and no file
                return []
            wildcards = "/".join(parts)
            start, matches = re.split(r"[*?\[]", wildcards)[0], re.compile(glob_translate(wildcards)).match
            depth = {} if re.search(r"/|\*\*", wildcards) else {"Delimiter": "/"}
            names = (start + rest for rest in self._keys(fixed + start, **depth))
            return sorted(fixed + name for name in names if matches(name) and name.lower().endswith(suffixes))
        if split(pattern)[1].lower().endswith(suffixes):
            return [str(pattern)]
        folder = pattern.rstrip("/") + "/"
        listed = self._keys(folder, Delimiter="/")
        return sorted(folder + name for name in listed if name.lower().endswith(suffixes) and name[0] != ".")

    def walk(self, folder: str, suffixes: tuple[str, ...], enters: Callable[[str], bool]) -> Iterator[str]:
        for key in () if split(folder)[1].lower().endswith(suffixes) else self._keys(folder.rstrip("/") + "/"):
            *folders, _ = parts = key.split("/")
            visible = folders and all(part[:1] not in ("", ".") for part in parts)
            if visible and key.lower().endswith(suffixes) and all(map(enters, accumulate(folders, os.path.join))):
                yield key

    # Writing

    @contextmanager
    def create(self, path: str, job: str | None = None) -> Iterator[PartialFile]:
        file = ScratchFile()
        try:
            yield file
            with _writing(path):
                uploads.upload(self._buckets, file, path, partial(self._claimed_folder, path, job))
        finally:
            file.close()

    def _claimed_folder(self, url: str, job: str | None) -> str:
        """The folder above the URL that has the job's lock. Without a job, the nearest."""
        for folder in lease.folders_above(url):
            if job is None or ((lock := lease.read_lock(self._buckets, folder)) and lock.job == job):
                return folder
        raise OutputError(
            f"{url} is not written, since this job no longer has the folder's lock. Another job took it over, or "
            f"{os.uname().nodename} reaches another server. Check AWS_ENDPOINT_URL, and run the same command again."
        )

    def append_lines(self, path: str, lines: bytes) -> None:
        """An object cannot grow, so it is written again."""
        self._buckets.call("put_object", path, Body=self._buckets.read(path)[0] + lines)

    def remove(self, path: str) -> None:
        with _writing(path), suppress(NoSuchFileError):
            self._buckets.call("delete_object", path)

    def free_bytes(self, folder: str) -> float:
        # Where a server has such a folder already, it takes the name as it is written.
        if not self._has_keys(folder) and split(folder)[1] != split(plain_key(folder))[1]:
            raise RequestError(
                f"{folder} is a folder of its own on some servers, and on others it is {plain_key(folder)}. "
                "Give -o a name with single slashes, and without . or .. for a folder."
            )
        return math.inf

    def claim(self, folder: str, job: str, subfolders: Sequence[str] = ()) -> Claim:
        return lease.Lease(self._buckets, folder, job, subfolders)

    def claimants(self, folder: str) -> list[str]:
        lock = lease.read_lock(self._buckets, folder)
        return [lock.job] if lock else []

    def probe_claim(self, folder: str, job: str) -> Life:
        return lease.probe(self._buckets, folder, job)
