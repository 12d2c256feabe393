"""Notes on tiles. Each kind has one text for the whole job, so that the report says it once."""

from collections import defaultdict
from collections.abc import Iterable

from .. import text

NAMES = "{names}"  # in a note, stands for a few of the other tiles that it is about


class Notes:
    def __init__(self) -> None:
        self._tiles: dict[str, dict[int, None]] = defaultdict(dict)
        self._names: dict[str, set[str]] = defaultdict(set)

    def add(self, number: int, note: str, names: Iterable[str] = ()) -> None:
        self._tiles[note][number] = None
        self._names[note].update(names)

    def by_tile(self) -> dict[int, list[str]]:
        notes = defaultdict(list)
        for note, numbers in self._tiles.items():
            whole = note.replace(NAMES, text.some(sorted(self._names[note])))
            for number in numbers:
                notes[number].append(whole)
        return notes
