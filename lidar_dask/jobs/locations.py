"""What a job knows of where its tiles lie, and which of them it has yet to locate."""

import time

from ..errors import OutputError
from ..planning.area import needed_outside
from ..planning.guess import overlapping_claims, presumed
from ..planning.location_cache import LocationCache
from ..planning.plan import Plan
from ..tiles.location import Location
from ..tiles.task import TileResult

WIDEST_CLAIM = 20_000  # metres; a header that claims more has counted a stray point, and would border every tile
SAVE_SECONDS, IDLE_SHARE = 10, 50  # the cache is saved at most so often, and takes at most that part of the time


class Locations:
    def __init__(self, plan: Plan) -> None:
        self._plan, self.cache = plan, LocationCache(plan)
        self.found: dict[int, Location | None] = {}  # as `lay_out` takes it
        self.unlocated: dict[int, Location | None] = {}  # with where each was last time
        self.located = self.to_locate = 0
        self.notes: list[str] = []  # on the last attempt to save the cache
        self._learned: dict[int, Location | None] = {}  # of the tiles that were enriched without being located
        self._next_save = time.monotonic() + SAVE_SECONDS
        for number, tile in enumerate(plan.tiles):
            if tile.error:
                continue
            if not plan.needs_locating(tile):
                self.found[number] = None
            elif (known := self.cache.last_known(tile)) and tile.stamp and known.stamp == tile.stamp:
                self.to_locate += 1
                self.add(number, known)
            elif tile.may_go_unread and (known is None or tile.claims(known.footprint)):
                self.found[number] = None
            else:
                self._ask_for(number)

    def _ask_for(self, number: int) -> None:
        self.found.pop(number, None)
        self.unlocated[number] = self.cache.last_known(self._plan.tiles[number])
        self.to_locate += 1

    def add(self, number: int, location: Location | None) -> None:
        """None if the tile has failed."""
        self.unlocated.pop(number, None)
        self.located += 1
        if location:
            self.found[number] = location
            self.cache.note_change(self._plan.tiles[number], location.digest)

    def learn(self, number: int, result: TileResult) -> None:
        if result.digest:
            self._learned[number] = Location(result.digest, result.footprint, stamp=self._plan.tiles[number].stamp)

    def presumed(self) -> dict[int, Location | None]:
        """`found`, with a guess for each tile that is yet to be located."""
        return self.found | {number: presumed(self._plan, number, known) for number, known in self.unlocated.items()}

    def ask_for_outside(self) -> None:
        """Adds those tiles outside `--bounds` that are needed, by what is known now."""
        if self._plan.settings.bounds:
            for number in needed_outside(self._plan, self.presumed()):
                self._ask_for(number)

    def _without_a_guess(self) -> list[int]:
        """The unlocated tiles whose headers are of no use."""
        tiles = {number: self._plan.tiles[number] for number in self.unlocated if self._plan.settings.halo}
        spans = {n: max(box[2] - box[0], box[3] - box[1]) for n, tile in tiles.items() if (box := tile.claimed_box)}
        return [n for n, tile in tiles.items() if not tile.header_fits or spans.get(n, 0) > WIDEST_CLAIM]

    def to_locate_first(self) -> list[int]:
        """The tiles to locate before the job begins, because a guess would be poor or a waste."""
        numbers, tiles = set(self._without_a_guess()), self._plan.tiles
        numbers |= (
            overlapping_claims(self._plan, self.unlocated.keys() - numbers) if self._plan.settings.halo else set()
        )
        if not self._plan.has_remote_tiles:  # it may well be unchanged, which its digest shows with no decoding
            numbers |= {number for number, known in self.unlocated.items() if known or tiles[number].existing}
        return [number for number in self.unlocated if number in numbers]

    def save(self, unfinished: bool = True) -> None:
        start = time.monotonic()
        try:
            self.cache.save(self.found | self._learned, unfinished)
            self.notes = []
        except (OSError, OutputError) as error:
            self.notes = [f"The tiles' locations could not be saved, so the next job reads the tiles again. {error}"]
        self._next_save = time.monotonic() + max(SAVE_SECONDS, IDLE_SHARE * (time.monotonic() - start))

    def save_now_and_then(self) -> None:
        """So that the job after a killed one need not read the same tiles again."""
        if time.monotonic() > self._next_save:
            self.save()
