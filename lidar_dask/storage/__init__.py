"""Where files live: finding and reading inputs, and committing outputs."""

from .local import LocalStore
from .store import Store

RETRY_PAUSES = (0.2, 1.0, 4.0)  # seconds before each further try after an OSError


def store_for(path: str) -> Store:
    """The store that holds a path. Every path is a local one."""
    return LocalStore()
