"""The columns that a job's Parquet files get, so that their folder opens as one table."""

import os

import numpy as np

from .. import text
from ..errors import RequestError
from ..formats.extra_bytes import Schema
from ..formats.fields import COORDINATES, Fields, lost_fields, own_fields, union
from ..formats.header import Header
from ..formats.provenance import Provenance
from ..planning.outputs import changed_settings
from ..planning.product import Product
from ..planning.tile import PlannedTile
from ..spec.settings import Settings

NAMING_COLUMNS = {"features", "k", "radius"}  # the settings that do
SKIPPED_BY_READERS = ("_", ".")


def choose_fields(tile: PlannedTile, header: Header, schema: Schema, wanted: tuple[str, ...] | None) -> None:
    fields = own_fields(header, schema)
    tile.field_names = [name.lower() for name in fields]
    fields = {name: values for name, values in fields.items() if not wanted or name.lower() in (*COORDINATES, *wanted)}
    tile.fields = [[name, values.dtype.name] for name, values in fields.items()]
    tile.has_no_data = any(np.ma.isMaskedArray(values) for values in fields.values())


def check_field_names(settings: Settings, known: set[str]) -> None:
    """`known` are the fields that any of the job's tiles has."""
    for name in settings.fields or ():
        if known and name not in known:
            raise RequestError(
                f"No tile has the field {name!r}{text.suggestion(name, known)}. "
                f"Choose from {', '.join(sorted(known - set(COORDINATES)))}."
            )


def job_fields(tiles: list[PlannedTile], others: dict[str, Provenance], product: Product) -> Fields:
    """A job on some of a folder's tiles keeps the columns that the folder's files have, unless they rounded values."""
    lost = {name for tile in tiles if tile.existing for name in lost_fields(tile.fields, tile.existing.fields)}
    kept = [tile.existing for tile in tiles if tile.existing]
    kept += [made for made in others.values() if not changed_settings(made.settings, product, "parquet")]
    inherited = [[field for field in made.fields if field[0].lower() not in lost] for made in kept]
    return union([*inherited, *(tile.fields for tile in tiles)])


def table_notes(tiles: list[PlannedTile], others: dict[str, Provenance], product: Product, fields: Fields) -> list[str]:
    """What would keep the folder from opening as one whole table."""
    notes = []
    if differing := [
        os.path.basename(path)
        for path, made in others.items()
        if made.fields
        and (made.fields != fields or NAMING_COLUMNS & set(changed_settings(made.settings, product, "parquet")))
    ]:
        notes.append(
            f"The folder has {text.counted(len(differing), 'Parquet file')} with other columns than this job's "
            f"({text.some(differing)}), and readers of the whole folder take the first file's. "
            "To make one table, submit all of the folder's tiles in one job."
        )
    if skipped := [
        tile.name
        for tile in tiles
        if tile.output and any(part.startswith(SKIPPED_BY_READERS) for part in tile.name.split("/"))
    ]:
        notes.append(
            f"pandas, Arrow and Spark skip files whose names begin with _ or . when they read a folder, and so the "
            f"outputs of {text.counted(len(skipped), 'tile')} ({text.some(skipped)}). Rename the inputs, or read "
            "those files by name."
        )
    return notes
