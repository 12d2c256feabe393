"""Requests to S3, through s3fs, with their failures sorted into those that may pass and those that will not."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import aiohttp
from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError, IncompleteReadError
from botocore.exceptions import ConnectionError as BotoConnectionError
from fsspec.asyn import sync
from s3fs import S3FileSystem

from ..errors import RequestError, TransferError
from .remote import CONNECT_SECONDS, SILENT_SECONDS, USER_AGENT, NoSuchFileError
from .retries import PassingFault, with_retries

BROKEN = (BotoConnectionError, HTTPClientError, IncompleteReadError, aiohttp.ClientError, TimeoutError, ConnectionError)
MOST_CONNECTIONS = 64


class ConditionError(TransferError):
    """The object was not in the state that a conditional write asked for."""


class EmptyRangeError(TransferError):
    """The range begins at the end of the object, or beyond."""


def split(url: str) -> tuple[str, str]:
    """The bucket and the key."""
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return bucket, key


class Buckets:
    """Without credentials, requests are unsigned, as public buckets allow."""

    def __init__(self) -> None:
        try:
            self._system = self._connect()
            self._signed = not self._system.anon and self._has_credentials()
            if not self._signed:
                self._system = self._connect(anon=True)
        except (BotoCoreError, ValueError) as error:
            raise RequestError(f"The settings for S3 cannot be used: {error}. Check AWS_* and ~/.aws.") from None

    @staticmethod
    def _connect(**options: Any) -> S3FileSystem:
        config = {
            "user_agent_extra": USER_AGENT,
            "retries": {"total_max_attempts": 1},  # ours are paced
            "connect_timeout": CONNECT_SECONDS,
            "read_timeout": SILENT_SECONDS,
            "max_pool_connections": MOST_CONNECTIONS,
        }
        system = S3FileSystem(skip_instance_cache=True, config_kwargs=config, **options)
        system.connect()
        return system

    def _has_credentials(self) -> bool:
        return bool(self._system.key or sync(self._system.loop, self._system.session.get_credentials))

    def run(self, function: Callable[[], Any]) -> Any:
        """Calls a coroutine function on the loop of s3fs."""
        try:
            return sync(self._system.loop, function)
        except ClientError as error:
            fault = self._fault_of(error.response)
        except BROKEN as error:
            fault = PassingFault(f"the connection failed ({type(error).__name__})")
        except BotoCoreError as error:
            fault = TransferError(f"The request cannot be made: {error}. Check the URL, AWS_* and ~/.aws.")
        raise fault

    def _fault_of(self, response: dict[str, Any]) -> Exception:
        code, status = response["Error"].get("Code"), response["ResponseMetadata"]["HTTPStatusCode"]
        if status == 429 or code == "SlowDown":
            return PassingFault(f"it answers {code}", throttled=True)
        if code == "NotImplemented" or status == 412 or code == "ConditionalRequestConflict":
            return ConditionError(f"The server refuses a conditional request ({code}).")
        if status >= 500 or code == "RequestTimeout":
            return PassingFault(f"it answers {code}")
        if code == "NoSuchBucket":
            return TransferError("There is no such bucket. Check its name, and AWS_ENDPOINT_URL.")
        if status == 404:
            return NoSuchFileError("The bucket has no such file. Check the URL.")
        if status == 416:
            return EmptyRangeError("The file is shorter than it was. Run the same command again.")
        cure = (
            "Check the credentials and their rights. If the requester pays, set FSSPEC_S3_REQUESTER_PAYS=true"
            if self._signed
            else "No credentials were found: set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        )
        return TransferError(f"The server refuses ({code}). {cure}.")

    def once(self, operation: str, url: str, **parameters: Any) -> dict[str, Any]:
        bucket, key = split(url)
        parameters |= {"Prefix" if operation.startswith("list") else "Key": key}

        async def send() -> Any:
            client = await self._system.get_s3(bucket)
            known = client.meta.service_model.operation_model(client.meta.method_to_api_mapping[operation])
            configured = self._system.s3_additional_kwargs | self._system.req_kw
            wanted = {name: value for name, value in configured.items() if name in known.input_shape.members}
            return await getattr(client, operation)(Bucket=bucket, **wanted, **parameters)

        return self.run(send)

    def call(self, operation: str, url: str, **parameters: Any) -> dict[str, Any]:
        """With retries. For a listing, the URL is the prefix."""
        return with_retries(url, partial(self.once, operation, url, **parameters))

    def read(self, url: str) -> tuple[bytes, str]:
        """A small object and its ETag. Both are empty if there is none."""

        def request() -> tuple[bytes, str]:
            response = self.once("get_object", url)
            return self.run(response["Body"].read), response["ETag"]

        with suppress(NoSuchFileError):
            return with_retries(url, request)
        return b"", ""

    def keys(self, prefix: str, **parameters: Any) -> Iterator[str]:
        """What follows the prefix in each key that has it."""
        while True:
            page = self.call("list_objects_v2", prefix, **parameters)
            yield from (own["Key"].removeprefix(split(prefix)[1]) for own in page.get("Contents", ()))
            if not page.get("IsTruncated"):
                return
            parameters["ContinuationToken"] = page["NextContinuationToken"]

    def uploads(self, prefix: str) -> Iterator[tuple[str, str]]:
        """Of each unfinished upload: what follows the prefix in its key, and its id."""
        markers: dict[str, str] = {}
        while True:
            page = self.call("list_multipart_uploads", prefix, **markers)
            for own in page.get("Uploads", ()):
                if own["Key"].startswith(split(prefix)[1]):
                    yield own["Key"].removeprefix(split(prefix)[1]), own["UploadId"]
            if not page.get("IsTruncated"):
                return
            markers = {name: page[f"Next{name}"] for name in ("KeyMarker", "UploadIdMarker") if f"Next{name}" in page}
