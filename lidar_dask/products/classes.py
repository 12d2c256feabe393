"""The product of `classify`: each tile again, with new classes and any features that are asked for."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

from ..compute import memory
from ..engines.base import Session
from ..formats.fields import Fields
from ..formats.header import Header
from ..formats.provenance import Provenance
from ..models.builtin import builtin_revision
from ..planning.product import About
from ..planning.tile import PlannedTile
from ..spec.classifying import Classifying
from ..spec.recipe import Column, Recipe
from ..spec.steps import CLASS_BYTES, IN_CLASS_BYTES, CloudStep
from ..text import printable
from ..tiles.footprints import Footprint
from ..tiles.output import Output
from ..tiles.reader import InputTile
from ..tiles.stages import Stage
from .class_stage import Classify
from .features import Features
from .point_file import PointFile
from .point_formats import check_has_fields, check_holds_classes

GROUND_FILTER = "ground filter"  # stands for the model's digest where there is no model
BUILTIN = "builtin"  # in provenance, the name of a built-in model's revision
OTHER_FILTER = (
    "The model was trained with another revision of the ground filter. It works with this one, and may score a little "
    "better if it is trained again."
)


@dataclass(frozen=True)
class Classes(Features):
    classifying: Classifying
    command = "classify"

    @cached_property
    def recipe(self) -> Recipe:
        others = [name for name in self.classifying.fields if name not in IN_CLASS_BYTES]
        step = CloudStep("classes", revision=1, reaches=(), fields=(CLASS_BYTES, *others))
        recipe = self.classifying.recipe(self.settings)
        return replace(recipe, product_steps=(*recipe.product_steps, step))

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.classifying.columns(self.settings)

    def summary(self) -> str:
        classes = f"classes {', '.join(map(str, self.classifying.classes))}"
        return f"{classes}; {super().summary()}" if self.columns else classes

    def about(self) -> About:
        return About(model=self.settings.model)

    def reported_settings(self) -> dict[str, Any]:
        purpose = {name: value for name, value in asdict(self.classifying).items() if name != "network"}
        return super().reported_settings() | {"purpose": purpose}

    def plan_output(self, tile: PlannedTile, header: Header, is_copc: bool) -> str:
        check_has_fields(tile.name, header, self.classifying.fields)
        check_holds_classes(tile.name, header, self.classifying.classes, self.settings.into)
        return super().plan_output(tile, header, is_copc)

    def inspect_folder(self, tiles: list[PlannedTile], others: dict[str, Provenance]) -> tuple[Fields, list[str]]:
        fields, notes = super().inspect_folder(tiles, others)
        return fields, notes + [OTHER_FILTER] * self.classifying.learnt_on_another_filter

    def deciding_values(self) -> dict[str, Any]:
        settings = self.settings
        return {
            "model": self.classifying.digest or GROUND_FILTER,
            BUILTIN: builtin_revision(settings.model),
            "keep_classes": list(settings.keep_classes),
            "into": settings.into,
            "confidence": settings.confidence,
            "noise": settings.noise or None,
            "withhold_noise": settings.withhold_noise or None,
            "keep_ground": settings.keep_ground or None,
            "vegetation_heights": list(settings.vegetation_heights) or None,
            "features": list(self.classifying.written),
        }

    def how_to_resume(self, made: Provenance) -> str:
        revision = made.settings.get(BUILTIN)
        if not isinstance(revision, str) or revision == builtin_revision(self.settings.model):
            return ""
        return f"Give `model='{printable(revision)}'` to continue with the model that made it."

    def output(self, tile: InputTile, format: str) -> Output:
        return ClassifiedFile(tile, format, self)


class ClassifiedFile(PointFile):
    def __init__(self, tile: InputTile, format: str, product: Classes) -> None:
        super().__init__(tile, format, product.columns)
        self._settings, self._classifying = product.settings, product.classifying

    @property
    def row_bytes(self) -> int:
        flags = memory.FLAGS_LAYER_BYTES if self._settings.withhold_noise and self.is_spliced else 0
        changed = 0 if self.is_spliced else self.tile.source.header.record_length  # a copy of the record
        return super().row_bytes + memory.classifying_bytes(self._classifying) + flags + changed

    def stages(self, session: Session, footprint: Footprint) -> list[Stage]:
        return [Classify(session, self._settings, self._classifying, self.tile, footprint)]
