"""The store for S3. An output is written to scratch space, and becomes an object only when all of it is uploaded."""

import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from itertools import accumulate

from fsspec.utils import glob_translate

from ..errors import OutputError, RequestError, TransferError
from . import lease
from .atomic import PartialFile
from .bucket import Buckets, EmptyRangeError, split
from .remote import Answer, NoSuchFileError, RemoteStore, blocks_of
from .scratch import ScratchFile
from .store import Claim, FileStatus, Life

PART_BYTES, MOST_PARTS = 1 << 24, 10_000
PARTS_AT_ONCE = 4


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

    def _keys(self, prefix: str, **parameters: str) -> Iterator[str]:
        try:
            yield from self._buckets.keys(prefix, **parameters)
        except TransferError as error:
            raise RequestError(f"{prefix} cannot be listed. {error}") from None

    def find(self, pattern: str, suffixes: tuple[str, ...]) -> list[str]:
        if magic := re.search(r"[*?\[]", pattern):
            prefix, matches = pattern[: magic.start()], re.compile(glob_translate(pattern)).match
            depth = {} if re.search(r"/|\*\*", pattern[magic.start() :]) else {"Delimiter": "/"}
            urls = (prefix + key for key in self._keys(prefix, **depth))
            return [url for url in urls if (matches(url) or url == pattern) and url.lower().endswith(suffixes)]
        if split(pattern)[1].lower().endswith(suffixes):
            return [str(pattern)]
        folder = pattern.rstrip("/") + "/"
        names = self._keys(folder, Delimiter="/")
        return [folder + name for name in names if name.lower().endswith(suffixes) and name[0] != "."]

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
                self._upload(file, path, job)
        finally:
            file.close()

    def _upload(self, file: ScratchFile, url: str, job: str | None) -> None:
        size, call = file.size(), self._buckets.call
        if size <= PART_BYTES:
            self._check_claim(url, job)
            call("put_object", url, Body=os.pread(file.descriptor, size, 0))
            return
        step, upload = max(PART_BYTES, math.ceil(size / MOST_PARTS)), call("create_multipart_upload", url)["UploadId"]

        def send(number: int) -> dict[str, object]:
            body = os.pread(file.descriptor, step, (number - 1) * step)
            answer = call("upload_part", url, UploadId=upload, PartNumber=number, Body=body)
            return {"PartNumber": number, "ETag": answer["ETag"]}

        pool = ThreadPoolExecutor(PARTS_AT_ONCE, "lidar-dask-upload")
        try:
            sent = [pool.submit(copy_context().run, send, n + 1) for n in range(math.ceil(size / step))]
            parts = [future.result() for future in sent]
            self._check_claim(url, job)
            call("complete_multipart_upload", url, UploadId=upload, MultipartUpload={"Parts": parts})
        except BaseException:
            pool.shutdown(cancel_futures=True)
            with suppress(TransferError):  # the end of this job, or the next one, clears it
                call("abort_multipart_upload", url, UploadId=upload)
            raise
        pool.shutdown()

    def _check_claim(self, url: str, job: str | None) -> None:
        if job is None:
            return
        for folder in lease.folders_above(url):
            if (lock := lease.read_lock(self._buckets, folder)) and lock.job == job:
                return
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
        next(self._keys(f"{folder}/", Delimiter="/"), None)
        return math.inf

    def claim(self, folder: str, job: str, subfolders: Sequence[str] = ()) -> Claim:
        return lease.Lease(self._buckets, folder, job, subfolders)

    def claimants(self, folder: str) -> list[str]:
        lock = lease.read_lock(self._buckets, folder)
        return [lock.job] if lock else []

    def probe_claim(self, folder: str, job: str) -> Life:
        return lease.probe(self._buckets, folder, job)
