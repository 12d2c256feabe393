"""Whether a tile's point format has the fields that a model reads, and room for the classes that it writes."""

from ..errors import RequestError
from ..formats.header import Header
from ..formats.records import standard_fields
from ..spec.purposes import Classifying
from ..spec.settings import Settings


def check_point_format(name: str, header: Header, settings: Settings) -> None:
    """Refuses the whole job, and not the tile alone: its other tiles are most likely the same."""
    if (purpose := settings.purpose) is None:
        return
    fields, its_format = standard_fields(header), f"{name} has point format {header.point_format}"
    if lacking := [field for field in purpose.fields if field not in fields]:
        raise RequestError(
            f"The model needs {', '.join(lacking)}, and {its_format}, which lacks that. "
            f"Train a model without it, or leave such tiles out. The format has {', '.join(fields)}."
        )
    if not isinstance(purpose, Classifying):
        return
    if settings.into and settings.into.lower() in fields:
        raise RequestError(f"{settings.into} is a standard field of {name}. Give --into another name.")
    highest, room = max(own.code for own in purpose.classes), fields["classification"].mask
    if highest > room and not settings.into:
        raise RequestError(
            f"The model has class {highest}, and {its_format}, which holds classes up to {room}. "
            "Write the classes to an extra dimension with --into NAME, or convert the tiles to format 6."
        )
