"""What a job makes. Planning, scheduling and reporting are the same for every product, and ask it for what differs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

from ..errors import TileError, TransferError
from ..formats.fields import Fields
from ..formats.header import Header
from ..formats.provenance import Existing, Provenance, read_existing
from ..formats.source import read_outline
from ..spec.recipe import Column, Recipe
from ..spec.settings import Settings
from ..tiles.output import AnyOutput
from ..tiles.reader import InputTile
from .tile import PlannedTile


class Ending(NamedTuple):
    """What a product's last step is given."""

    folder: str
    outputs: list[str]  # of the job's tiles, whether they were made now or kept
    # A long step calls this with a sentence on what it is about to do. If the job is cancelled, the call raises.
    announce: Callable[[str], None]
    stop_if_cancelled: Callable[[], None]  # raises likewise, and says nothing


class About(NamedTuple):
    """What a job's progress, `status` and the dashboard say of it, beside its command and its summary."""

    activity: str = "running"  # what it is doing while it has tiles to do
    model: str | None = None  # the path of the one that it applies or fits
    has_temporary_folder: bool = False  # if so, the model is all that it leaves


@dataclass(frozen=True)
class Product(ABC):
    """It travels to the workers with each task, so it is small and can be pickled."""

    settings: Settings
    command: ClassVar[str]  # that makes it
    suffixes: ClassVar[tuple[str, ...]]  # by which its outputs are found in a folder
    can_resume: ClassVar[bool] = True  # whether its outputs outlast the job
    writes_one_file_of_several: ClassVar[bool] = False  # whether a tile gets only one of `files_of`, and not all
    outdating_settings: ClassVar[frozenset[str]] = frozenset()  # an output with others is redone, and not in the way

    def __getstate__(self) -> dict[str, Any]:
        """Without its cached properties. They are large, and refer to features that are compared by identity."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    # What it computes

    @cached_property
    def recipe(self) -> Recipe:
        return self.settings.recipe()

    @property
    def columns(self) -> tuple[Column, ...]:
        """Those that its outputs get."""
        return self.recipe.columns

    @abstractmethod
    def summary(self) -> str:
        """A few words for the line that opens a job."""

    def about(self) -> About:
        return About()

    def reported_settings(self) -> dict[str, Any]:
        """For the log and the report. `purpose` has what the product knows beyond the options."""
        return {**asdict(self.settings), "k": self.recipe.k, "purpose": None}

    # Its files

    @property
    def subfolder(self) -> str:
        """Of the job's folder, in which the tiles' outputs lie."""
        return ""

    @abstractmethod
    def plan_output(self, tile: PlannedTile, header: Header, is_copc: bool) -> str:
        """Returns the name of the tile's output within the folder, and notes its format in the tile.

        A TileError fails this tile, and a RequestError refuses the job.
        """

    def files_of(self, output: str, name: str) -> dict[str, frozenset[str]]:
        """The files of the tile with this output and name, each with the recorded settings that cannot change it."""
        return {output: frozenset()}

    def for_tiles(self, tiles: list[PlannedTile]) -> Self:
        """The product as it is for these tiles, once all their headers are read. It may refuse them."""
        return self

    @abstractmethod
    def estimate(self, tile: PlannedTile) -> int:
        """Bytes of the tile's files."""

    def read_existing(self, path: str) -> Existing:
        return read_existing(path)

    def is_sound(self, path: str) -> bool:
        """Whether one of its files can be read. If so, and its size has changed, it was edited and not cut short."""
        try:
            read_outline(path)
        except TransferError:
            raise
        except TileError:
            return False
        return True

    def inspect_folder(self, tiles: list[PlannedTile], others: dict[str, Provenance]) -> tuple[Fields, list[str]]:
        """The fields that all the folder's outputs must share, and notes. `others` are the outputs of other tiles."""
        return [], []

    @property
    def reads_other_outputs(self) -> bool:
        """Whether the job needs to know the folder's outputs of tiles that it was not given."""
        return self.settings.halo

    # Its provenance

    def deciding_values(self) -> dict[str, Any]:
        """Whatever changes its outputs beyond the recipe, as JSON holds it. None is not recorded."""
        return {}

    def how_to_resume(self, made: Provenance) -> str:
        """A sentence on an output that was made with other settings, if the user cannot know what to give."""
        return ""

    # Its work

    @abstractmethod
    def output(self, tile: InputTile, format: str) -> AnyOutput:
        """On a worker: what makes one tile's output."""

    def finish(self, ending: Ending) -> Any:
        """The job's last step, once no tile is left to do. It runs where the driver does, and may return a result."""
        return None
