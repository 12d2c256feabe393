"""Whether a tile's point format has the fields that a model reads, and room for the classes that it writes.

A tile that fails refuses the whole job, since the job's other tiles are most likely the same.
"""

from collections.abc import Sequence

from ..errors import RequestError
from ..formats.header import Header
from ..formats.records import standard_fields
from ..spec.classes import Class


def check_has_fields(name: str, header: Header, wanted: Sequence[str]) -> None:
    fields = standard_fields(header)
    if lacking := [field for field in wanted if field not in fields]:
        raise RequestError(
            f"The model needs {', '.join(lacking)}, and {name} has point format {header.point_format}, which lacks "
            f"that. Train a model without it, or leave such tiles out. The format has {', '.join(fields)}."
        )


def check_holds_classes(name: str, header: Header, classes: Sequence[Class], into: str | None) -> None:
    fields = standard_fields(header)
    if into and into.lower() in fields:
        raise RequestError(f"{into} is a standard field of {name}. Give --into another name.")
    highest, room = max(each.code for each in classes), fields["classification"].mask
    if highest > room and not into:
        raise RequestError(
            f"The model has class {highest}, and {name} has point format {header.point_format}, which holds classes "
            f"up to {room}. Write the classes to an extra dimension with --into NAME, or convert the tiles to format 6."
        )
