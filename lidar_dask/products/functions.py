"""The product of `map`: what a user's function returns for each tile."""

import os
from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from .. import text
from ..engines.base import Session
from ..errors import RequestError, TileError
from ..formats.extra_bytes import Schema
from ..formats.header import Header
from ..formats.provenance import PARQUET_KEY, Existing, Provenance, parse_existing, read_existing
from ..planning.product import Product
from ..planning.tile import PlannedTile
from ..spec.functions import DEFAULT_OUTPUT, DONE, MAX_REACH, NOT_FOR_MAP, RESULT, Needed
from ..spec.recipe import Column, Recipe
from ..spec.settings import CLASSIFY_OPTIONS, Settings, given_options, parsed_metres, parsed_size
from ..spec.url import TILE_SUFFIXES
from ..storage import store_for
from ..tiles.fields import named_fields
from ..tiles.given import Tile
from ..tiles.output import Answer, Destinations, FunctionError, FunctionOutput, Output
from ..tiles.reader import InputTile
from .function_code import Code, Function
from .function_results import answer_of
from .point_file import PointFile

USUAL_RESULT_BYTES = 4  # for each point. What a function returns is not known before it runs
LARGE_FUNCTION = 10_000_000  # bytes


@dataclass(frozen=True)
class Functions(Product):
    code: Code
    needed: Needed
    command = "map"
    suffixes = (".las", ".laz", ".parquet", DONE)
    writes_one_file_of_several = True
    outdating_settings = frozenset({"function_version", "reach"})

    @classmethod
    def of(
        cls,
        function: Function,
        options: Mapping[str, Any],
        config: str | os.PathLike[str] | None,
        reach: object = None,
        memory: object = None,
        version: object = None,
    ) -> "Functions":
        others = (*NOT_FOR_MAP, *CLASSIFY_OPTIONS)
        options = {name: None if isinstance(value, list) and not value else value for name, value in options.items()}
        given = {name: value for name, value in given_options(options, config).items() if name not in others}
        needed = Needed(parsed_metres("reach", reach or 0, MAX_REACH), parsed_size("memory", memory))
        settings = replace(Settings(output=DEFAULT_OUTPUT, features=()), **given)
        return cls(settings, Code.of(function, version), needed)

    # What it computes

    @cached_property
    def recipe(self) -> Recipe:
        return self.needed.recipe(self.settings.recipe(), self.settings.fields or ())

    @property
    def columns(self) -> tuple[Column, ...]:
        return ()

    def summary(self) -> str:
        return f"{self.code.name} with a reach of {self.needed.reach:g} m"

    def reported_settings(self) -> dict[str, Any]:
        return super().reported_settings() | {"purpose": self.deciding_values() | {"memory": self.needed.memory}}

    def deciding_values(self) -> dict[str, Any]:
        return {"function": self.code.name, "function_version": self.code.version, "reach": self.needed.reach}

    # Its files

    def plan_output(self, tile: PlannedTile, header: Header, is_copc: bool) -> str:
        try:
            named_fields(header, self.settings.fields or ())
        except TileError as error:
            raise RequestError(f"{tile.name} does not have all of `fields`. {error}") from None
        tile.format = "laz" if header.compressed else "las"
        return tile.name

    def files_of(self, output: str, name: str) -> dict[str, frozenset[str]]:
        return dict.fromkeys(destinations(output, name), frozenset())

    def for_tiles(self, tiles: list[PlannedTile]) -> Self:
        owners: dict[str, PlannedTile] = {}
        for tile in tiles:
            if tile.output and (other := owners.setdefault(tile.stem, tile)) is not tile:
                raise RequestError(f"{other.path} and {tile.path} differ only in their suffixes. Rename one.")
        return self

    def estimate(self, tile: PlannedTile) -> int:
        return tile.size + USUAL_RESULT_BYTES * tile.points

    def read_existing(self, path: str) -> Existing:
        if not path.endswith(DONE):
            return read_existing(path)
        with store_for(path).open(path) as file:
            found = parse_existing(file.read(0, file.size), None)
        return found if found.provenance else Existing(None, stump=True)

    def inspect_folder(self, tiles: list[PlannedTile], others: dict[str, Provenance]) -> tuple[list, list[str]]:
        notes, now = [], self.deciding_values()
        made_by = [tile.previous.settings for tile in tiles if tile.previous and tile.output]
        if changed := sum(any(made.get(name) != now[name] for name in self.outdating_settings) for made in made_by):
            notes.append(f"The function or its reach has changed, so it runs again on {text.counted(changed, 'tile')}.")
        if len(self.code.pickled) > LARGE_FUNCTION:
            notes.append(
                f"The function and what it uses take {text.size(len(self.code.pickled))}, which travel with every "
                "task. Load a large model from its file, in a function with @functools.cache."
            )
        return [], notes

    # Its work

    def output(self, tile: InputTile, format: str) -> FunctionOutput:
        return MappedTile(tile, format, self)


def destinations(output: str, name: str) -> Destinations:
    """`output` is any of them. Readers of a folder of Parquet files skip names that begin with an underscore."""
    folder, name = os.path.dirname(output), os.path.basename(name)
    stem = next((name[: -len(suffix)] for suffix in TILE_SUFFIXES if name.lower().endswith(suffix)), name)
    return Destinations(*(os.path.join(folder, file) for file in (name, f"{stem}.parquet", f"_{stem}{DONE}")))


class MappedTile(FunctionOutput):
    def __init__(self, tile: InputTile, format: str, product: Functions) -> None:
        super().__init__(tile, product.needed.reach)
        self._format, self._product = format, product

    def call(self, session: Session, given: Tile, own: int) -> Answer:
        # It gets a shallow copy. If it replaced an array, that would be freed while its work on it was still queued.
        result = self._product.code.call(session, copy(given))
        return answer_of(session, result, self.tile.source.header, len(given), own)

    def destinations(self, output: str, name: str) -> Destinations:
        return destinations(output, name)

    def point_file(self, types: Mapping[str, str]) -> Output:
        columns = [Column(name, RESULT, dtype=np.dtype(kind)) for name, kind in types.items()]
        try:
            Schema.of(self.tile.source.header, columns).descriptors()
        except TileError:
            raise FunctionError(f"A LAS record has no room for {len(columns)} more dimensions. Return fewer.") from None
        return PointFile(self.tile, self._format, columns)

    def table_file(self, tables: list[pa.Table], provenance: Provenance) -> bytes:
        stream = pa.BufferOutputStream()
        try:
            table = pa.concat_tables(tables, promote_options="permissive")
            metadata = {PARQUET_KEY: provenance.text(), b"crs": self.tile.crs.wkt or ""}
            pq.write_table(table.replace_schema_metadata((table.schema.metadata or {}) | metadata), stream)
        except pa.ArrowException as error:
            raise FunctionError(f"The function's table cannot be stored: {error}. Give it plain columns.") from None
        return stream.getvalue().to_pybytes()

    def remove_replaced(self, paths: list[str]) -> None:
        for path in paths:
            if store_for(path).stat(path):
                with suppress(TileError):  # what cannot be read is not known to be ours, and so it stays
                    made = self._product.read_existing(path).provenance
                    if made and made.settings.get("function") == self._product.code.name:
                        store_for(path).remove(path)
