"""Calls lazrs and LASzip. Both hold the GIL, which would stall a worker's other tiles and its heartbeats.

So long calls are made in helper processes, one for each thread that is waiting for one. They run this file as
a script, and start quickly because it imports nothing else of ours.
"""

import io
import os
import pickle
import signal
import socket
import struct
import subprocess
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import laszip
import lazrs

Buffer = Any  # flat bytes of any kind
Call = Callable[..., Buffer]
SIZES = struct.Struct("<QQ")  # of a message's pickled head, and of its data
LASZIP_POINTS = 50_000  # points passed to LASzip in one call


class LibraryError(Exception):
    """lazrs or LASzip rejected the data, or crashed on it."""


@contextmanager
def library_errors() -> Iterator[None]:
    try:
        yield
    except BaseException as error:  # a panic in lazrs is not an Exception, and its class cannot be imported
        if isinstance(error, lazrs.LazrsError | laszip.LaszipError) or type(error).__name__ == "PanicException":
            raise LibraryError(str(error)) from None
        raise


def decompress_with_lazrs(chunks: Buffer, vlr: bytes, table: list[tuple[int, int]], layers: int) -> Buffer:
    records = bytearray(sum(count for count, _ in table) * lazrs.LazVlr(vlr).item_size())
    lazrs.decompress_points_with_chunk_table(chunks, vlr, records, table, lazrs.DecompressionSelection(layers))
    return records


def decompress_with_laszip(file: Buffer, count: int, record_length: int) -> Buffer:
    records, reader = bytearray(count * record_length), laszip.LasUnZipper(io.BytesIO(file))
    for piece in _pieces(records, record_length):
        reader.decompress_into(piece)
    return records


def compress_with_lazrs(records: Buffer, vlr: bytes) -> Buffer:
    """Returns the point data of a LAZ file."""
    return lazrs.compress_points(lazrs.LazVlr(vlr), records, False)


def compress_with_laszip(records: Buffer, header: bytes, record_length: int) -> Buffer:
    """Returns a whole LAZ file."""
    file = io.BytesIO()
    writer = laszip.LasZipper(file, header)
    for piece in _pieces(records, record_length):
        writer.compress(piece)
    writer.done()
    return file.getvalue()


def _pieces(records: Buffer, record_length: int) -> list[memoryview]:
    size = LASZIP_POINTS * record_length
    return [memoryview(records)[start : start + size] for start in range(0, len(records), size)]


def call_here(function: Call, data: Buffer, *arguments: Any) -> Buffer:
    with library_errors():
        return function(data, *arguments)


def call_in_helper(function: Call, data: Buffer, *arguments: Any) -> Buffer:
    """Runs the function in a helper process. The calling thread waits without holding the GIL."""
    try:
        helper = _idle.pop()
    except IndexError:
        helper = Helper()
    if helper.process.poll() is not None:  # it was killed while idle
        helper = Helper()
    try:
        _send(helper.connection, (function.__name__, arguments), data)
        error, result = _receive(helper.connection)
    except (EOFError, ConnectionError):
        if (status := helper.process.wait()) == -signal.SIGKILL:
            raise MemoryError("the LAZ library's process was killed") from None
        raise LibraryError(f"the library's process ended with status {status}") from None
    _idle.append(helper)
    if error is not None:
        raise LibraryError(error)
    return result


class Helper:
    """A helper process. It exits when its connection closes, so it cannot outlive this process."""

    def __init__(self) -> None:
        self.connection, theirs = socket.socketpair()
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "RAYON_NUM_THREADS": "1"}
        environment.pop("MALLOC_TRIM_THRESHOLD_", None)  # Dask's value gives every buffer fresh pages
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", __file__], stdin=theirs.fileno(), env=environment, start_new_session=True
            )
        weakref.finalize(self, self.connection.close)


_idle: list[Helper] = []
os.register_at_fork(after_in_child=_idle.clear)


def _send(connection: socket.socket, head: Any, data: Buffer) -> None:
    pickled = pickle.dumps(head)
    connection.sendall(SIZES.pack(len(pickled), len(data)) + pickled)
    connection.sendall(data)


def _receive(connection: socket.socket) -> tuple[Any, bytes]:
    def read(size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := connection.recv(size - len(data), socket.MSG_WAITALL)):
                raise EOFError
            data += more
        return data

    head_size, size = SIZES.unpack(read(SIZES.size))
    return pickle.loads(read(head_size)), read(size)


def _serve(connection: socket.socket) -> None:
    calls = decompress_with_lazrs, decompress_with_laszip, compress_with_lazrs, compress_with_laszip
    by_name: dict[str, Any] = {function.__name__: function for function in calls}
    while True:
        (name, arguments), data = _receive(connection)
        try:
            error, result = None, call_here(by_name[name], data, *arguments)
        except LibraryError as refusal:
            error, result = str(refusal), b""
        _send(connection, error, result)


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        _serve(socket.socket(fileno=os.dup(sys.stdin.fileno())))
