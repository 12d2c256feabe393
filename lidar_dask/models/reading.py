"""Reads the model that a job names. Workers read it for themselves, as they do the tiles."""

from functools import lru_cache

import xxhash

from ..errors import RequestError, TileError
from ..storage import store_for
from .builtin import builtin_revision, model_path
from .file import unpack_model
from .forest import Forest
from .network import Network


def read_model_file(path: str) -> tuple[bytes, str]:
    """Its bytes, and their digest."""
    try:
        with store_for(path).open(path) as file:
            data = file.read(0, file.size)
    except TileError as error:
        raise RequestError(f"The model {path} cannot be read. {error}") from None
    return data, xxhash.xxh3_64_hexdigest(data)


@lru_cache(maxsize=2)
def stored_model(name: str, digest: str) -> Forest | Network:
    """`name` is a path, or that of a built-in model, which comes from this process's own installation."""
    data, found = read_model_file(model_path(name))
    if found != digest and builtin_revision(name):
        raise RequestError(f"A worker's {name} is not the one that the job began with. Install lidar-dask there again.")
    if found != digest:
        raise RequestError(f"The model {name} has changed since it was loaded. Run the job again.")
    return unpack_model(data, name)[1]
