"""What a place that holds files has to offer. Everything above this layer reaches files through a `Store`."""

import glob
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import Enum, auto

from ..errors import RequestError
from .atomic import PartialFile


@dataclass(frozen=True)
class FileStatus:
    identity: Hashable  # the same under every name that the file has
    size: int
    readable: bool  # whether it is a regular file that we may read
    modified: float = 0.0  # when its content was written, by its own account
    touched: float = float("inf")  # when it last changed in any way, as by being moved here
    stamp: str = ""  # as `InputFile.stamp`


class InputFile(ABC):
    """An open file. Several threads may read it at once."""

    size: int
    stamp: str  # differs after any change to the file; empty while the file is too new for that to hold

    @abstractmethod
    def read(self, offset: int, size: int) -> bytes:
        """Fewer bytes come back only at the end of the file."""

    @abstractmethod
    def read_into(self, offset: int, buffer: memoryview) -> int:
        """Like `read`, without a copy. Returns the number of bytes read."""

    @abstractmethod
    def has_changed(self) -> bool:
        """Whether the file was written to since it was opened."""

    def expect(self, offset: int, size: int) -> None:  # noqa: B027
        """Announces many small reads in this range, which a remote file then gets in one request."""


class Life(Enum):
    """What an onlooker can tell of the job behind a claim."""

    ALIVE = auto()  # it gave a sign of life while we looked
    GONE = auto()
    SILENT = auto()  # it gave none, and yet may only be suspended


def folder_taken(folder: object, holder: str) -> RequestError:
    return RequestError(f"Another job is writing to {folder} ({holder}). Wait, cancel it, or choose another folder.")


class Claim(ABC):
    """One job's right to write in a folder."""

    exclusive: bool  # False where the store cannot keep a second job out

    def notes(self) -> list[str]:
        """What has gone wrong with the claim so far, for the job's report."""
        return []

    @abstractmethod
    def release(self) -> None:
        """Removes the job's unfinished files and gives the folder up. A second call does nothing."""


class Store(ABC):
    append_seconds = 0.2  # the least time worth leaving between calls of `append_lines`

    @abstractmethod
    def find(self, pattern: str, suffixes: tuple[str, ...]) -> list[str]:
        """The absolute paths that a file, folder or pattern names. Only a file named in full may lack the suffixes."""

    @abstractmethod
    def exists(self, path: str) -> bool:
        """Whether a file or a folder has exactly this name."""

    def split_pattern(self, pattern: str) -> tuple[str, list[str]]:
        """The path up to the first part with a wildcard, and the other parts.

        A name that exists, such as `lot[2021]`, stands for itself and has no wildcard.
        """
        parts = pattern.rstrip("/").split("/")
        for at, part in enumerate(parts):
            if glob.has_magic(part) and not self.exists("/".join(parts[: at + 1])):
                return "/".join([*parts[:at], ""]) or ".", parts[at:]
        return pattern, []

    @abstractmethod
    def walk(self, folder: str, suffixes: tuple[str, ...], enters: Callable[[str], bool]) -> Iterator[str]:
        """The files in a folder's subfolders, at any depth, relative to it. Nothing if it is not a folder.

        Hidden names are passed over, and so are the subfolders whose relative paths `enters` refuses.
        """

    @abstractmethod
    def stat(self, path: str) -> FileStatus | None:
        """None if nothing has that name."""

    @abstractmethod
    def open(self, path: str) -> AbstractContextManager[InputFile]:
        """Raises TileError if trying again cannot help, and OSError if it may."""

    @abstractmethod
    def create(self, path: str, job: str | None = None) -> AbstractContextManager[PartialFile]:
        """A new file, which gets its name when the block ends without an error and while `job` has its claim."""

    @abstractmethod
    def append_lines(self, path: str, lines: bytes) -> None:
        """Adds to a file, or makes it, beginning on a line of their own. On an OSError none of them is added."""

    @abstractmethod
    def remove(self, path: str) -> None:
        """Does nothing if there is no such file."""

    @abstractmethod
    def free_bytes(self, folder: str) -> float:
        """The room for outputs in a folder, which need not exist yet. Raises RequestError if it cannot be written."""

    @abstractmethod
    def claim(self, folder: str, job: str, subfolders: Sequence[str] = ()) -> Claim:
        """Makes the folder if need be. Raises RequestError if another job has it, or it cannot be written.

        The claim also covers the `subfolders`, which are relative paths.
        """

    @abstractmethod
    def claimants(self, folder: str) -> list[str]:
        """The jobs that have claimed a folder and not released it, dead or alive. The last to show life is first."""

    @abstractmethod
    def probe_claim(self, folder: str, job: str) -> Life:
        """From any machine, and without writing. It may wait some seconds for a sign of life."""
