"""Requests to S3, through s3fs, with their failures sorted into those that may pass and those that will not."""

import base64
import hashlib
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import aiohttp
from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError, IncompleteReadError, SSLError
from botocore.exceptions import ConnectionError as BotoConnectionError
from fsspec.asyn import sync

from ..errors import RequestError, TransferError
from .remote import NoSuchFileError
from .retries import PassingFault, with_retries
from .s3_connection import TO_GO_UNSIGNED, Connection

BROKEN = (BotoConnectionError, HTTPClientError, IncompleteReadError, aiohttp.ClientError, TimeoutError, ConnectionError)
NOT_UNDERSTOOD = ("NotImplemented", "InvalidArgument", "InvalidRequest")
# An answer to HEAD has no body, so its code is only the status.
BAD_CREDENTIALS = ("ExpiredToken", "InvalidToken", "TokenRefreshRequired", "AuthorizationHeaderMalformed", "400")
RECONNECT_SECONDS = 60  # at least, between looks for new credentials while the settings stay the same
EXPRESS_SUFFIX = "--x-s3"  # ends the name of every bucket of S3 Express
UNTRUSTED = (
    "The server's certificate is not trusted. If it is from an authority of your own, name that in AWS_CA_BUNDLE."
)


class RefusedError(TransferError):
    """The server will not do that with this connection's credentials, or has no such bucket."""


class NotUnderstoodError(TransferError):
    """The server lacks a part of S3 that the request uses."""


class ConditionError(TransferError):
    """The object was not in the state that a conditional write asked for."""


class EmptyRangeError(TransferError):
    """The range begins at the end of the object, or beyond."""


def split(url: str) -> tuple[str, str]:
    """The bucket and the key."""
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return bucket, key


class Buckets:
    def __init__(self) -> None:
        self._connection, self._reconnecting = Connection(), threading.Lock()

    def run(self, function: Callable[[], Any]) -> Any:
        """Calls a coroutine function on the loop of s3fs."""
        try:
            return sync(self._connection.system.loop, function)
        except ClientError as error:
            fault: Exception = self._fault_of(error.operation_name, error.response)
        except SSLError as error:
            is_untrusted = isinstance(error.kwargs.get("error"), aiohttp.ClientConnectorCertificateError)
            fault = RefusedError(UNTRUSTED) if is_untrusted else PassingFault("the connection failed (SSLError)")
        except BROKEN as error:
            fault = PassingFault(f"the connection failed ({type(error).__name__})")
        except BotoCoreError as error:
            fault = RefusedError(
                f"The request cannot be made: {error}. Check the URL, AWS_* and ~/.aws. {TO_GO_UNSIGNED}."
            )
        raise fault

    def _fault_of(self, operation: str, response: dict[str, Any]) -> Exception:
        code, status = response["Error"].get("Code"), response["ResponseMetadata"]["HTTPStatusCode"]
        refusal = f"The server refuses {operation} ({code})"
        if status == 429 or code == "SlowDown":
            return PassingFault(f"it answers {code} to {operation}", throttled=True)
        if status == 412 or code == "ConditionalRequestConflict":
            return ConditionError(f"{refusal}, since the object has changed.")
        if (status >= 500 and code != "NotImplemented") or code == "RequestTimeout":
            return PassingFault(f"it answers {code} to {operation}")
        if code == "NoSuchBucket":
            return RefusedError("There is no such bucket. Check its name, and AWS_ENDPOINT_URL.")
        if status == 404:
            return NoSuchFileError("The bucket has no such file. Check the URL.")
        if status == 416:
            return EmptyRangeError("The file is shorter than it was. Run the same command again.")
        if status in (401, 403) or code in BAD_CREDENTIALS:
            return RefusedError(f"{refusal}. {self._connection.cure_for_denial()}.")
        kind = NotUnderstoodError if code in NOT_UNDERSTOOD else RefusedError
        cause = str(response["Error"].get("Message") or "it gives no cause").rstrip(". ")
        return kind(f"{refusal}: {cause}. Check AWS_ENDPOINT_URL, the region and the bucket's settings.")

    def once(self, operation: str, url: str, **parameters: Any) -> dict[str, Any]:
        """One try, or two if the first fails and there may be other credentials by now, as in a notebook."""
        bucket, key = split(url)
        parameters |= {"Prefix" if operation.startswith("list") else "Key": key}
        if "Body" in parameters and not bucket.endswith(EXPRESS_SUFFIX):  # the checksum that all other servers know
            digest = hashlib.md5(parameters["Body"], usedforsecurity=False).digest()
            parameters["ContentMD5"] = base64.b64encode(digest).decode()

        async def send(connection: Connection) -> Any:
            client = await connection.system.get_s3(bucket)
            known = client.meta.service_model.operation_model(client.meta.method_to_api_mapping[operation])
            configured = connection.system.s3_additional_kwargs | connection.system.req_kw
            wanted = {name: value for name, value in configured.items() if name in known.input_shape.members}
            response = await getattr(client, operation)(Bucket=bucket, **wanted, **parameters)
            return response | {"Connection": connection}  # which stays open while the body may be read

        used = self._connection
        try:
            return self.run(partial(send, used))
        except (RefusedError, PassingFault) as fault:
            is_due = isinstance(fault, RefusedError) and time.monotonic() - used.made_at > RECONNECT_SECONDS
            if not is_due and not used.settings_have_changed():
                raise
        return self.run(partial(send, self._reconnect(used)))

    def _reconnect(self, used: Connection) -> Connection:
        with self._reconnecting:
            if self._connection is used:  # else another thread has done it
                try:
                    self._connection = Connection()
                except RequestError as error:
                    raise RefusedError(str(error)) from None
            return self._connection

    def call(self, operation: str, url: str, **parameters: Any) -> dict[str, Any]:
        """With retries. For a listing, the URL is the prefix."""
        return with_retries(url, partial(self.once, operation, url, **parameters))

    def read_once(self, url: str) -> tuple[bytes, str]:
        """A small object and its ETag. Both are empty if there is none."""
        with suppress(NoSuchFileError):
            response = self.once("get_object", url)
            return self.run(response["Body"].read), response["ETag"]
        return b"", ""

    def read(self, url: str) -> tuple[bytes, str]:
        """The same, with retries."""
        return with_retries(url, partial(self.read_once, url))

    def keys(self, prefix: str, **parameters: Any) -> Iterator[str]:
        """What follows the prefix in each key that has it, in any order."""
        listed, start = prefix, split(prefix)[1]
        while True:
            try:
                page = self.call("list_objects_v2", listed, **parameters)
            except NotUnderstoodError:
                if listed.endswith("/"):
                    raise
                listed = prefix[: prefix.rindex("/") + 1]  # S3 Express lists only whole folders
                continue
            keys = (entry["Key"] for entry in page.get("Contents", ()))
            yield from (key.removeprefix(start) for key in keys if key.startswith(start))
            if not page.get("IsTruncated"):
                return
            parameters["ContinuationToken"] = page["NextContinuationToken"]
