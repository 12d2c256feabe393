"""The path of a job, from its plan to its last tile. `tiles/pipeline.py` is the path of one tile.

To locate every tile before enriching any would read each once more, and delay the first output. So a job begins on
what the headers claim, and checks that guess at the end.
"""

from contextlib import closing, suppress

from ..planning.guess import Guess, makes_the_same
from ..planning.layout import Layout, lay_out
from ..planning.plan import Plan
from ..reporting.records import Status
from ..storage.excerpts import save_excerpts
from .downloads import Downloads
from .ledger import Ledger
from .submitter import Interrupted, Submitter
from .sweep import Sweep


def run_job(plan: Plan, ledger: Ledger, submitter: Submitter) -> None:
    """Once the job is stopped, a sweep starts no more tasks and returns."""
    state, locations = ledger.state, ledger.locations

    def locate(numbers: list[int]) -> None:
        state.count_located(locations.located, locations.to_locate)
        ledger.record(Sweep(plan, downloads, to_locate={n: locations.unlocated[n] for n in numbers}).run(submitter))
        locations.ask_for_outside()

    def enrich(layout: Layout, numbers: list[int]) -> None:
        ledger.record(Sweep(plan, downloads, Guess(plan, layout, locations.found), numbers).run(submitter))

    ledger.record_unreadable_headers()
    if plan.excerpts:
        save_excerpts(plan.folder, plan.excerpts)
    with closing(Downloads(plan)) as downloads:
        with suppress(Interrupted):  # the guess is still checked below, since it may have left nothing undone
            # 1. Locate the tiles whose headers are of no use.
            locate(locations.to_locate_first())

            # 2. Take the other headers at their word. One sweep locates those tiles, cuts strips and enriches.
            if locations.unlocated and not state.stop_reason:
                guessed = lay_out(plan, locations.presumed(), locations.cache.past_digests)
                if guessed.tasks:
                    ledger.begin_on_a_guess(Guess(plan, guessed, locations.found).surely_kept())
                    enrich(guessed, list(guessed.tasks))

        # 3. Locate the tiles that the sweep did not need to read.
        locations.ask_for_outside()
        while locations.unlocated and not state.stop_reason:
            locate(list(locations.unlocated))
        ledger.end_locating()

        # 4. Lay the job out from the true locations, and enrich what the guess left out or got wrong.
        if not state.stop_reason or (ledger.is_guessing and not locations.unlocated):
            layout = _final_layout(plan, ledger)
            ledger.record_layout(layout)
            to_do = _still_to_do(layout, ledger)
            ledger.begin_for_certain(to_do, layout.kept)
            enrich(layout, to_do)


def _final_layout(plan: Plan, ledger: Ledger) -> Layout:
    found, past_digests = ledger.locations.found, ledger.locations.cache.past_digests
    layout = lay_out(plan, found, past_digests)
    replaced = [n for n in ledger.provisional if n in layout.kept and ledger.state.tiles[n].status == Status.DONE]
    for number in replaced:  # the output that this layout would keep has been overwritten on the guess
        plan.tiles[number].existing = None
    return lay_out(plan, found, past_digests) if replaced else layout


def _still_to_do(layout: Layout, ledger: Ledger) -> list[int]:
    return [
        number
        for number, task in layout.tasks.items()
        if ledger.state.tiles[number].status != Status.FAILED
        and not (number in ledger.provisional and makes_the_same(ledger.provisional[number], task))
    ]
