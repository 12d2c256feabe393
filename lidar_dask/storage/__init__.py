"""Where files live: finding and reading inputs, and committing outputs."""

from functools import cache

from ..errors import RequestError
from ..spec.url import scheme_of
from .local import LocalStore
from .store import Store

RETRY_PAUSES = (0.2, 1.0, 4.0)  # seconds before each further try after an OSError
SCHEMES = ("http", "https", "s3")


def store_for(path: str) -> Store:
    """The store that holds a path or a URL."""
    scheme = scheme_of(path)
    if scheme is None:
        return LocalStore()
    if scheme not in SCHEMES:
        raise RequestError(
            f"{path}: {scheme}:// is not supported. Give a local path or an http://, https:// or s3:// URL, "
            "or mount that storage as a folder."
        )
    try:
        return _remote_store(scheme == "s3")
    except ImportError as error:
        raise RequestError(
            f"{path}: URLs need the extra `remote` ({error}). "
            'Run pip install ".[remote]" in the project\'s folder, here and on every worker.'
        ) from None


@cache
def _remote_store(is_s3: bool) -> Store:
    if is_s3:
        from .s3 import S3Store

        return S3Store()
    from .http import HttpStore

    return HttpStore()
