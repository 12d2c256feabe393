"""The store for HTTP and HTTPS, which is only read.

Requests go through the session of fsspec's file system, not its files, which hide an answer's status and headers.
"""

import asyncio
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any, NamedTuple, NoReturn
from urllib.parse import quote

import aiohttp
from aiohttp.http_exceptions import ContentEncodingError
from fsspec.asyn import sync
from fsspec.implementations.http import HTTPFileSystem, get_client
from yarl import URL

from ..errors import RequestError, TransferError
from ..spec.url import Url
from .pacing import wait_for_turn
from .remote import (
    BLOCK_BYTES,
    CONNECT_SECONDS,
    SILENT_SECONDS,
    USER_AGENT,
    Answer,
    NoSuchFileError,
    RemoteStore,
    blocks_of,
)
from .retries import PassingFault, with_retries
from .store import FileStatus

AS_WRITTEN = "%/:=&?~#+!$,;'@()*[]"  # a signature covers a URL's very characters
PASSING = (408, 425, 500, 502, 503, 504, *range(520, 525))
RECEIVED_AT_ONCE = 1 << 21
SETTLING_SECONDS = 2  # dates are in whole seconds
ENCODED = (
    "The server sends the file compressed (Content-Encoding, such as gzip), so that parts of it cannot be read. "
    "Have it served as it is, or download it first, as with `curl --compressed`."
)


class _Client(NamedTuple):
    session: aiohttp.ClientSession
    run_on_loop: Callable[[Callable[[], Any]], Any]  # calls a coroutine function

    def run(self, function: Callable[[], Any]) -> Any:
        """aiohttp's messages may quote the URL with its token, so none is passed on."""
        try:
            return self.run_on_loop(function)
        except aiohttp.ClientSSLError:
            fault: Exception = TransferError(
                "No trusted connection to the server can be made. If its certificate is from an authority of your "
                "own, name that in SSL_CERT_FILE."
            )
        except (aiohttp.TooManyRedirects, aiohttp.NonHttpUrlClientError, ValueError):
            fault = TransferError("The URL is not valid, or redirects to no file. Check it in a browser.")
        except aiohttp.ClientConnectorError as error:
            fault = PassingFault(f"no connection can be made ({error.os_error.strerror or 'timed out'})")
        except TimeoutError:
            fault = PassingFault(f"it sent nothing for {SILENT_SECONDS} s")
        except (aiohttp.ClientError, OSError) as error:
            broke_off = PassingFault(f"the transfer broke off ({type(error).__name__})")
            fault = TransferError(ENCODED) if isinstance(error.__cause__, ContentEncodingError) else broke_off
        raise fault

    @contextmanager
    def request(self, method: str, url: str, headers: dict[str, str]) -> Iterator[aiohttp.ClientResponse]:
        async def send() -> aiohttp.ClientResponse:
            target = URL(quote(url.full if isinstance(url, Url) else url, AS_WRITTEN), encoded=True)
            response = await self.session.request(method, target, headers=headers)
            transport: Any = response.connection and response.connection.transport
            if hasattr(transport, "max_size"):  # asyncio's own limit on a read. Each one takes the GIL from the tiles
                transport.max_size = RECEIVED_AT_ONCE
            return response

        async def release() -> None:
            response.release()

        response = self.run(send)
        try:
            yield response
        finally:
            self.run(release)


def _new_session() -> Any:
    """A coroutine, which makes it for the loop that runs it."""
    return get_client(
        headers={"User-Agent": USER_AGENT, "Accept-Encoding": "identity"},
        timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=SILENT_SECONDS),
        read_bufsize=BLOCK_BYTES,
        requote_redirect_url=False,
        trust_env=True,  # proxies, and ~/.netrc
    )


@contextmanager
def _client_of_this_thread() -> Iterator[_Client]:
    """For a download. On the shared loop, all of a worker's would be received by one core."""
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        session = runner.run(_new_session())
        try:
            yield _Client(session, lambda function: runner.run(function()))
        finally:
            runner.run(session.close())


class HttpStore(RemoteStore):
    def __init__(self) -> None:
        super().__init__()
        self._system = HTTPFileSystem(skip_instance_cache=True, get_client=lambda loop: _new_session())
        run = partial(sync, self._system.loop)
        self._shared = _Client(run(self._system.set_session), run)

    @contextmanager
    def get(self, url: str, start: int, stop: int | None) -> Iterator[Answer]:
        headers = {"Range": f"bytes={start}-{'' if stop is None else stop - 1}"} if start or stop else {}
        own = _client_of_this_thread() if stop is None else nullcontext(self._shared)
        with own as client, client.request("GET", url, headers) as response:
            answer = _answer(response)
            if response.status != 416:
                answer.blocks = blocks_of(response.content, client.run)
            if response.status == 206 and _is_encoded(response):
                answer.blocks = _decoded_range(response, answer.blocks)
            yield answer

    def stat(self, path: str) -> FileStatus | None:
        def ask() -> Answer:
            with self._shared.request("HEAD", path, {}) as response:
                if response.status in (200, 429, 503):
                    return _answer(response)
            wait_for_turn(path)  # a signed URL is good for GET alone, and some servers know nothing else
            with self.get(path, 0, 1) as answer:
                return answer

        with suppress(NoSuchFileError):
            answer = with_retries(path, ask)
            return FileStatus(path, answer.size or 0, True, stamp=answer.stamp)
        return None

    def find(self, pattern: str, suffixes: tuple[str, ...]) -> list[str]:
        if pattern.endswith("/") or "*" in pattern:
            raise RequestError(f"{pattern} is not a file, and HTTP cannot list folders. Give the URLs as @list.txt.")
        return [pattern]

    def exists(self, path: str) -> bool:
        return self.stat(path) is not None

    def split_pattern(self, pattern: str) -> tuple[str, list[str]]:
        return pattern, []

    def walk(self, folder: str, suffixes: tuple[str, ...], enters: Callable[[str], bool]) -> Iterator[str]:
        return iter(())

    def _read_only(self, path: str, *more: Any) -> NoReturn:
        raise RequestError(f"{path} cannot hold outputs, since HTTP is only read. Give a local folder or an s3:// one.")

    create = append_lines = remove = free_bytes = claim = claimants = probe_claim = _read_only  # type: ignore[assignment]


def _answer(response: aiohttp.ClientResponse) -> Answer:
    _check_status(response)
    headers = response.headers
    modified, now = _date(headers.get("Last-Modified")), _date(headers.get("Date"))
    settled = "ETag" in headers or not (modified and now) or (now - modified).total_seconds() >= SETTLING_SECONDS
    version = headers.get("ETag") or headers.get("Last-Modified", "")
    if response.status == 200:
        return Answer(None if _is_encoded(response) else response.content_length, version, settled)
    if response.status == 416:  # the range begins at the end of the file, or beyond
        return Answer(0, version, settled)
    start, _, size = _range_of(response)
    return Answer(size, version, settled, start)


def _range_of(response: aiohttp.ClientResponse) -> tuple[int, int, int]:
    """Where it starts and stops, and the file's size."""
    part = re.fullmatch(r"bytes (\d+)-(\d+)/(\d+)", response.headers.get("Content-Range", ""))
    if part is None:
        raise TransferError("The server sends parts of the file without saying which. Download it by other means.")
    return int(part[1]), int(part[2]) + 1, int(part[3])


def _is_encoded(response: aiohttp.ClientResponse) -> bool:
    return response.headers.get("Content-Encoding", "identity") != "identity"


def _decoded_range(response: aiohttp.ClientResponse, blocks: Iterator[bytes]) -> Iterator[bytes]:
    """A range that was compressed for the transfer can be used. A range of a file that is stored compressed cannot."""
    start, stop, _ = _range_of(response)
    if response.content_length == stop - start:
        raise TransferError(ENCODED)
    for block in blocks:
        if (start := start + len(block)) > stop:
            break
        yield block
    if start != stop:
        raise TransferError(ENCODED)


def _check_status(response: aiohttp.ClientResponse) -> None:
    status, retry_after = response.status, _retry_after(response)
    if status == 429 or (status in PASSING and retry_after is not None):
        raise PassingFault(f"it answers {status}, and asks for a pause", throttled=True, retry_after=retry_after)
    if status in PASSING:
        raise PassingFault(f"it answers {status}")
    if status in (404, 410):
        raise NoSuchFileError(f"The server has no such file (HTTP {status}). Check the URL.")
    if status in (401, 403):
        raise TransferError(
            f"The server refuses access (HTTP {status}). If the URL is signed, get a fresh one; if it needs a "
            "password, put that in ~/.netrc."
        )
    if status not in (200, 206, 416):
        raise TransferError(f"The server answers HTTP {status} in place of the file. Check the URL.")


def _retry_after(response: aiohttp.ClientResponse) -> float | None:
    """It is given in seconds, or as a date."""
    given = response.headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", given):
        return float(given)
    until, now = _date(given), _date(response.headers.get("Date")) or datetime.now(UTC)
    return (until - now).total_seconds() if until else None


def _date(text: str | None) -> datetime | None:
    try:
        date = parsedate_to_datetime(text or "")
    except ValueError:
        return None
    return date if date.tzinfo else date.replace(tzinfo=UTC)
