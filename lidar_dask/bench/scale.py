"""National scale: planning, many files, and many workers."""

from collections.abc import Iterator

from .bench import Bench


def national(bench: Bench) -> Iterator[str]:
    """National scale"""
    yield ""
