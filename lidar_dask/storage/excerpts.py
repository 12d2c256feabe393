"""The headers of remote tiles, kept in the output folder, so that a later job asks only whether they have changed."""

import base64
import gzip
import json
import os
import zlib

from ..errors import TileError
from . import store_for
from .remote import Pieces

FILE_NAME = ".lidar-dask-headers.json.gz"
FORMAT_VERSION = 1


class Excerpt(Pieces):
    """What planning reads of a tile, except for COPC's hierarchy, which is large."""

    def __init__(self, size: int, stamp: str, pieces: dict[int, bytes], is_copc: bool) -> None:
        super().__init__(size, stamp, pieces)
        self.is_copc = is_copc


def load_excerpts(folder: str) -> dict[str, Excerpt]:
    """By URL. Nothing if the file is absent or cannot be used."""
    path = os.path.join(folder, FILE_NAME)
    try:
        with store_for(path).open(path) as file:
            stored = json.loads(gzip.decompress(file.read(0, file.size)))
        if stored["version"] != FORMAT_VERSION:
            return {}
        return {
            url: Excerpt(int(size), stamp, {int(at): base64.b64decode(data) for at, data in pieces}, is_copc)
            for url, (size, stamp, pieces, is_copc) in stored["tiles"].items()
        }
    except (TileError, OSError, EOFError, zlib.error, ValueError, KeyError, TypeError, AttributeError):
        return {}


def save_excerpts(folder: str, excerpts: dict[str, Excerpt]) -> None:
    tiles = {
        url: [
            own.size,
            own.stamp,
            [[at, base64.b64encode(data).decode()] for at, data in own.pieces.items()],
            own.is_copc,
        ]
        for url, own in excerpts.items()
    }
    path = os.path.join(folder, FILE_NAME)
    with store_for(path).create(path) as file:
        file.write(0, [gzip.compress(json.dumps({"version": FORMAT_VERSION, "tiles": tiles}).encode(), mtime=0)])
