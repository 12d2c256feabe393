"""What a model's file says beside its trees or its layers, and whether that is sound."""

from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Self

from .._version import VERSION
from ..models import network_inputs
from ..models.forest import Forest
from ..models.network import Network
from ..reporting.scores import classes_of
from ..spec.classes import Class
from ..spec.features import Needs
from ..spec.recipe import Recipe
from ..spec.settings import Settings
from .classes import checked

RECIPE_OPTIONS = ("features", "k", "radius")
NEVER_INPUTS = ("x", "y", "z", "classification")  # a model would learn its sites by heart, or read its answers
MAX_DENSITY = 1e15  # points per square metre
MAX_SCORED_POINTS = 10**16  # a hundred times as many still fit in an int64


@dataclass(frozen=True)
class Description:
    """All of a model but its trees or its layers."""

    recipe: dict[str, Any]  # RECIPE_OPTIONS
    inputs: tuple[str, ...]
    fields: tuple[str, ...]
    classes: tuple[Class, ...]
    density: float | None  # of the tiles that it learnt from. A network need have none
    confusion: list[list[int]] | None = None  # of points that it did not learn from
    scored_on: str = ""
    importance: dict[str, float] | None = None
    software: str = f"lidar-dask {VERSION}"
    revisions: dict[str, int] = field(default_factory=dict)  # of the steps that gave its inputs, as in an output

    @classmethod
    def of_network(cls, classes: tuple[Class, ...], **more: Any) -> Self:
        """With the inputs that every network has, and the present revisions of the steps that give them."""
        recipe = {"features": list(network_inputs.FEATURES), "k": list(network_inputs.KS), "radius": []}
        inputs = (*dict.fromkeys(name for name, _ in network_inputs.COLUMNS), *network_inputs.FIELDS)
        plain = cls(recipe, inputs, network_inputs.FIELDS, classes, None)
        return replace(plain, **{"revisions": replace(plain.computing(), ground="auto").revisions, **more})

    @classmethod
    def of(cls, stored: dict[str, Any], model: Forest | Network) -> Self:
        """Raises ValueError unless it is sound, and belongs to this forest or network."""
        if unknown := stored.keys() - {entry.name for entry in fields(cls)}:
            raise ValueError(f"Its description has the unknown entry {min(unknown)!r}.")
        try:
            own = cls(**stored)
            own = replace(
                own, inputs=tuple(own.inputs), fields=tuple(own.fields), classes=classes_of(stored["classes"])
            )
            own._check(model)
            own._check_scores()
        except (TypeError, KeyError, AttributeError):
            raise ValueError("Its description lacks an entry, or has one of the wrong type.") from None
        return own

    def stored(self) -> dict[str, Any]:
        """As the file holds it."""
        return {name: value for name, value in asdict(self).items() if value or name != "revisions"}

    def computing(self) -> Recipe:
        return Settings.of({name: self.recipe[name] or None for name in RECIPE_OPTIONS}).recipe()

    @property
    def learnt_on_another_filter(self) -> bool:
        recipe = replace(self.computing(), ground="auto")
        return (recipe.finds_ground or Needs.GROUND_FILTER in recipe.needs) and recipe.revisions != self.revisions

    def _check(self, model: Forest | Network) -> None:
        is_network = isinstance(model, Network)
        if len(self.classes) != model.classes or checked(list(self.classes), is_network) != self.classes:
            raise ValueError(f"Its classes are not those of its {'network' if is_network else 'trees'}.")
        if not all(own.members for own in self.classes):
            raise ValueError("One of its classes has no labels.")
        self._check_inputs(model)
        if not all(isinstance(name, str) and name not in NEVER_INPUTS for name in self.fields):
            raise ValueError("Its fields are absurd.")
        if not (is_network if self.density is None else 0 < self.density <= MAX_DENSITY):
            raise ValueError("Its density is absurd.")
        if not all(type(revision) is int for revision in self.revisions.values()):
            raise ValueError("Its revisions are absurd.")

    def _check_inputs(self, model: Forest | Network) -> None:
        if isinstance(model, Network):
            fixed = self.of_network(self.classes)
            if (self.computing(), self.inputs, self.fields) != (fixed.computing(), fixed.inputs, fixed.fields):
                raise ValueError("Its inputs are not those of a network.")
            return
        columns, inputs = {column.name for column in self.computing().columns}, set(self.inputs)
        if len(self.inputs) != model.inputs or inputs - columns != set(self.fields):
            raise ValueError("Its inputs are not those of its trees, its recipe and its fields.")

    def _check_scores(self) -> None:
        if self.confusion is not None:
            counts = [count for row in self.confusion for count in row]
            is_square = list(map(len, self.confusion)) == [len(self.classes)] * len(self.classes)
            are_counts = all(type(count) is int and count >= 0 for count in counts)
            if not (is_square and are_counts and 0 < sum(counts) <= MAX_SCORED_POINTS):
                raise ValueError("Its scores are absurd.")
        if not all(isinstance(share, float) and 0 <= share <= 1 for share in (self.importance or {}).values()):
            raise ValueError("Its importances are absurd.")
