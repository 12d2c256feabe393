"""A model as one file. Reading it runs no code.

The file is a header, a description in JSON, the model's arrays, and the SHA-256 of all those. A forest's arrays are in
the order of ARRAY_TYPES, and a network's are each layer's weights, biases and multipliers. Numbers are little-endian.
Nothing is compressed, so reading takes memory in proportion to the file.
"""

import hashlib
import json
import math
import struct
from typing import Any, NamedTuple

import numpy as np

from ..errors import RequestError
from ..text import printable
from .forest import ARRAY_TYPES, Forest, Link
from .network import MOST_CLASSES, SHAPES, Layer, Network
from .network_inputs import WIDTH

MAGIC = b"lidar-dask model"
# Versions 1 and 2 hold a forest. The second adds `revisions` to the description, and is written only if there are any.
VERSION = NETWORK_VERSION = 3
MAX_DESCRIPTION_BYTES = 1 << 22
MAX_FILE_BYTES = 1 << 30  # more than the largest forest takes
CHECKSUM_BYTES = hashlib.sha256().digest_size
HEADER = struct.Struct(f"<{len(MAGIC)}s9I")
LAYER_TYPES: tuple[np.dtype, ...] = (np.dtype("i1"), np.dtype("<i4"), np.dtype("<i4"))  # of the arrays of a `Layer`

_PICKLE = "a pickle or joblib file, which could run code if it were loaded"
_PACKED = "a compressed file, perhaps from joblib"
FOREIGN_STARTS = {
    **{bytes([0x80, protocol]): _PICKLE for protocol in range(2, 6)},
    **dict.fromkeys((b"ccopy_reg\n", b"csklearn", b"(dp0\n", b"(lp0\n", b"ZF0x"), _PICKLE),
    **dict.fromkeys((b"x\x01", b"x^", b"x\x9c", b"x\xda", b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"]\0\0"), _PACKED),
    b"\x04\x22\x4d\x18": _PACKED,
    b"PK\x03\x04": "a zip archive",
    b"tree\n": "LightGBM's own file",
    b'{"learner"': "XGBoost's own file",
    b"{L\0": "XGBoost's own file",
    b"LASF": "a point cloud",
}


class Header(NamedTuple):
    magic: bytes
    version: int
    description_bytes: int
    inputs: int
    classes: int
    link: int = 0  # this and the rest are 0 for a network
    trees: int = 0
    nodes: int = 0
    leaves: int = 0
    leaf_width: int = 0

    def layout(self) -> list[tuple[tuple[int, ...], np.dtype]]:
        """The shape and type of each array, in the file's order."""
        if self.version == NETWORK_VERSION:
            shapes = ((shape, (shape.outputs,), (shape.outputs,)) for shape in SHAPES)
            return [array for layer in shapes for array in zip(layer, LAYER_TYPES, strict=True)]
        others = {
            "base": (self.classes,),
            "tree_start": (self.trees + 1,),
            "tree_class": (self.trees,),
            "leaves": (self.leaves, self.leaf_width),
        }
        return [(others.get(name, (self.nodes,)), kind) for name, kind in ARRAY_TYPES.items()]

    def file_bytes(self) -> int:
        arrays = sum(math.prod(shape) * kind.itemsize for shape, kind in self.layout())
        return HEADER.size + self.description_bytes + arrays + CHECKSUM_BYTES

    def is_sound(self) -> bool:
        if self.version == NETWORK_VERSION:
            as_network = Header(self.magic, self.version, self.description_bytes, WIDTH, self.classes)
            return self == as_network and 2 <= self.classes <= MOST_CLASSES
        return 1 <= self.version < NETWORK_VERSION and self.link in set(Link)


def pack_model(description: dict[str, Any], model: Forest | Network) -> bytes:
    """The description must be strict JSON, so without NaN. Its keys keep their order."""
    text = json.dumps(description, allow_nan=False, separators=(",", ":")).encode()
    if len(text) > MAX_DESCRIPTION_BYTES:
        raise RequestError(f"A model's description may take {MAX_DESCRIPTION_BYTES:,} bytes, not {len(text):,}.")
    if isinstance(model, Network):
        header = Header(MAGIC, NETWORK_VERSION, len(text), WIDTH, model.classes)
        arrays = [array for layer in model.layers for array in layer]
    else:
        counts = model.inputs, model.classes, model.link, model.trees, model.nodes, *model.leaves.shape
        header = Header(MAGIC, 2 if "revisions" in description else 1, len(text), *counts)
        arrays = [getattr(model, name) for name in ARRAY_TYPES]
    stored = (
        array.astype(kind, copy=False).tobytes() for array, (_, kind) in zip(arrays, header.layout(), strict=True)
    )
    body = b"".join([HEADER.pack(*header), text, *stored])
    return body + hashlib.sha256(body).digest()


def unpack_model(data: bytes, name: str) -> tuple[dict[str, Any], Forest | Network]:
    """`name` is the file's, for errors."""
    header = read_header(data, len(data), name)
    try:
        if hashlib.sha256(memoryview(data)[:-CHECKSUM_BYTES]).digest() != data[-CHECKSUM_BYTES:]:
            raise RequestError("Its checksum is wrong.")
        return _description(data, header), _model(data, header)
    except RequestError as error:
        raise damaged_model(name, str(error)) from None


def read_header(start: bytes, size: int, name: str) -> Header:
    """From a file's first bytes and its size, so that a wrong file need not be read to be refused."""
    _check_kind(start, printable(name))
    if len(start) < HEADER.size:
        raise damaged_model(name, f"It ends after {len(start)} bytes.")
    header = Header(*HEADER.unpack_from(start))
    if size != header.file_bytes():
        raise damaged_model(name, f"It has {size:,} bytes, and its header calls for {header.file_bytes():,}.")
    too_large = header.description_bytes > MAX_DESCRIPTION_BYTES or size > MAX_FILE_BYTES
    if not header.is_sound() or too_large:
        raise damaged_model(name, "Its header is absurd.")
    return header


def damaged_model(name: str, cause: str) -> RequestError:
    return RequestError(printable(f"{name} is a damaged model. {cause} Copy it again, or train it again."))


def _check_kind(data: bytes, name: str) -> None:
    if not data.startswith(MAGIC):
        kind = next((f": it is {kind}" for start, kind in FOREIGN_STARTS.items() if data.startswith(start)), "")
        raise RequestError(
            f"{name} is not a lidar-dask model{kind if data else ': it is empty'}. Give a file that "
            "`lidar-dask train` wrote, or wrap your fitted classifier in Python and save that."
        )
    version = int.from_bytes(data[len(MAGIC) : len(MAGIC) + 4], "little")
    if version > VERSION:
        raise RequestError(
            f"{name} is a model of version {version}, and this lidar-dask reads up to version {VERSION}. "
            "Upgrade lidar-dask, or train the model again."
        )


def _description(data: bytes, header: Header) -> dict[str, Any]:
    text = data[HEADER.size : HEADER.size + header.description_bytes]
    try:
        description = json.loads(text.decode(), parse_float=_finite, parse_constant=_finite)
    except (ValueError, RecursionError):
        raise RequestError("Its description is not valid JSON.") from None
    if not isinstance(description, dict):
        raise RequestError("Its description is not a JSON object.")
    return description


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


def _model(data: bytes, header: Header) -> Forest | Network:
    arrays, offset = [], HEADER.size + header.description_bytes
    for shape, kind in header.layout():
        arrays.append(np.frombuffer(data, kind, math.prod(shape), offset).reshape(shape))
        offset += arrays[-1].nbytes
    if header.version == NETWORK_VERSION:
        step = len(LAYER_TYPES)
        return Network(header.classes, tuple(Layer(*arrays[at : at + step]) for at in range(0, len(arrays), step)))
    return Forest(header.inputs, header.classes, Link(header.link), **dict(zip(ARRAY_TYPES, arrays, strict=True)))
