"""Uploads in parts, and clearing away those that a job left unfinished.

While an upload runs, a small object in the job's folder names it. A listing of uploads would not do: it does not say
whose they are, it needs a right that the usual policy lacks, and MinIO gives none for a folder.
"""

import json
import math
import os
import secrets
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context

from ..errors import TransferError
from .bucket import Buckets
from .remote import NoSuchFileError
from .scratch import ScratchFile

MARKERS = ".lidar-dask-*.upload"
PART_BYTES, MOST_PARTS = 1 << 24, 10_000
PARTS_AT_ONCE = 4


def upload(buckets: Buckets, file: ScratchFile, url: str, claimed_folder: Callable[[], str]) -> None:
    """`claimed_folder` raises if the job has lost its folder. It is called just before the object appears."""
    size, folder = file.size(), claimed_folder()
    if size <= PART_BYTES:
        buckets.call("put_object", url, Body=os.pread(file.descriptor, size, 0))
        return
    upload_id = buckets.call("create_multipart_upload", url)["UploadId"]
    marker = f"{folder}/{MARKERS.replace('*', secrets.token_hex(8))}"
    try:
        values = {"name": url.removeprefix(f"{folder}/"), "id": upload_id}
        buckets.call("put_object", marker, Body=json.dumps(values).encode())
        parts = _send_parts(buckets, file, url, upload_id)
        claimed_folder()
        buckets.call("complete_multipart_upload", url, UploadId=upload_id, MultipartUpload={"Parts": parts})
    except BaseException:
        with suppress(TransferError):  # the marker stays, so the end of this job or the next one clears it
            _abort(buckets, url, upload_id)
            buckets.call("delete_object", marker)
        raise
    with suppress(TransferError):  # the output is whole, and the end of the job clears the marker
        buckets.call("delete_object", marker)


def _send_parts(buckets: Buckets, file: ScratchFile, url: str, upload_id: str) -> list[dict[str, object]]:
    step = max(PART_BYTES, math.ceil(file.size() / MOST_PARTS))

    def send(number: int) -> dict[str, object]:
        body = os.pread(file.descriptor, step, (number - 1) * step)
        answer = buckets.call("upload_part", url, UploadId=upload_id, PartNumber=number, Body=body)
        return {"PartNumber": number, "ETag": answer["ETag"]}

    pool = ThreadPoolExecutor(PARTS_AT_ONCE, "lidar-dask-upload")
    try:
        sent = [pool.submit(copy_context().run, send, n + 1) for n in range(math.ceil(file.size() / step))]
        return [future.result() for future in sent]
    finally:
        pool.shutdown(cancel_futures=True)


def abort_marked(buckets: Buckets, folder: str, marker: str) -> None:
    """Aborts the upload that a marker in the folder names, and removes the marker."""
    data = buckets.read(f"{folder}/{marker}")[0]
    try:
        values = json.loads(data)
        url, upload_id = f"{folder}/{values['name']}", str(values["id"])
    except (ValueError, KeyError, TypeError):  # its upload ended just now, or it is not ours
        return
    _abort(buckets, url, upload_id)
    buckets.call("delete_object", f"{folder}/{marker}")


def _abort(buckets: Buckets, url: str, upload_id: str) -> None:
    with suppress(NoSuchFileError):  # it was completed or aborted before
        buckets.call("abort_multipart_upload", url, UploadId=upload_id)
