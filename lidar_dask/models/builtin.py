"""The models that come with the package. A revision's file never changes, and stays when a later one is added."""

import re
from pathlib import Path

from ..errors import RequestError
from ..text import printable

LATEST = 1
FOLDER = Path(__file__).parent
NAME = re.compile(r"builtin(?:-([0-9]+))?")


def builtin_revision(given: object) -> str | None:
    """The name that stands for good, such as "builtin-1", if this text names a built-in model. A `Path` never does."""
    if not isinstance(given, str) or not (found := NAME.fullmatch(given)):
        return None
    if found[1] is not None and found[1] not in map(str, range(1, LATEST + 1)):
        raise RequestError(
            f"There is no model {printable(given)}: the latest in this lidar-dask is builtin-{LATEST}. "
            f"Upgrade lidar-dask, or write ./{printable(given)} for a file of that name."
        )
    return f"builtin-{found[1] or LATEST}"


def model_path(name: str) -> str:
    """Where a model lies on this machine, from its path or its built-in name."""
    revision = builtin_revision(name)
    return name if revision is None else str(FOLDER / f"{revision}.model")
