"""The product of `classify`: each tile again, with new classes and any features that are asked for."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from ..compute import memory
from ..compute.classifier import KEEPING_FIELDS
from ..engines.base import Session
from ..formats.header import Header
from ..planning.product import About
from ..planning.tile import PlannedTile
from ..spec.classifying import Classifying
from ..spec.recipe import Column, Recipe
from ..tiles.footprints import Footprint, area
from ..tiles.output import Output
from ..tiles.reader import InputTile
from ..tiles.records import RecordReader
from ..tiles.stages import Stage
from .class_stage import Classify
from .features import Features
from .point_file import PointFile
from .point_formats import check_has_fields, check_holds_classes

GROUND_FILTER = "ground filter"  # stands for the model's digest where there is no model


@dataclass(frozen=True)
class Classes(Features):
    classifying: Classifying
    command = "classify"

    @cached_property
    def recipe(self) -> Recipe:
        return self.classifying.recipe(self.settings)

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.classifying.columns(self.settings)

    def summary(self) -> str:
        classes = f"classes {', '.join(map(str, self.classifying.classes))}"
        return f"{classes}; {super().summary()}" if self.columns else classes

    def about(self) -> About:
        return About(model=self.settings.model)

    def reported_settings(self) -> dict[str, Any]:
        return super().reported_settings() | {"purpose": asdict(self.classifying)}

    def plan_output(self, tile: PlannedTile, header: Header, is_copc: bool) -> str:
        check_has_fields(tile.name, header, self.classifying.fields)
        check_holds_classes(tile.name, header, self.classifying.classes, self.settings.into)
        return super().plan_output(tile, header, is_copc)

    def deciding_values(self) -> dict[str, Any]:
        settings = self.settings
        return {
            "model": self.classifying.digest or GROUND_FILTER,
            "keep_classes": list(settings.keep_classes),
            "into": settings.into,
            "confidence": settings.confidence,
            "features": list(self.classifying.written),
        }

    def output(self, tile: InputTile, format: str) -> Output:
        return ClassifiedFile(tile, format, self)


class ClassifiedFile(PointFile):
    stages_read_records = True

    def __init__(self, tile: InputTile, format: str, product: Classes) -> None:
        super().__init__(tile, format, product.columns)
        self._settings, self._classifying = product.settings, product.classifying

    @property
    def fields_read(self) -> tuple[str, ...] | None:
        return (*KEEPING_FIELDS, *self._classifying.fields) if self.is_spliced else None

    @property
    def row_bytes(self) -> int:
        return super().row_bytes + memory.classifying_bytes(self._classifying)

    def stages(self, session: Session, reader: RecordReader, footprint: Footprint) -> list[Stage]:
        return [Classify(session, self._settings, self._classifying, reader, len(self.tile) / area(footprint))]
