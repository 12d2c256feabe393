"""The kernels that a job is likely to need, so that they can all compile while its first tile is read.

One kernel stands for its whole file. Those that are not foreseen, as for a very fine grid, compile on first use.
"""

from collections.abc import Iterator

from ...spec.features import Needs
from ...spec.recipe import Recipe
from ...spec.settings import Settings
from ...spec.steps import CLASS_BYTES
from ...spec.tin_step import MAPS, TIN
from .coding.chunks import FIRST_LAYERED_FORMAT, MOST_EXTRA_BYTES
from .kernels import Wanted
from .sources import NETWORK_CONSTANTS, NETWORK_INPUT_CONSTANTS, TIN_CONSTANTS, describe_constants


def kernels_for_search(recipe: Recipe) -> Iterator[Wanted]:
    if any(step.name in (TIN, MAPS) for step in recipe.steps):
        yield "tin", "find_levels", TIN_CONSTANTS
    if recipe.network:
        yield "network", "convolve", NETWORK_CONSTANTS
        yield "network_inputs", "code_inputs", NETWORK_INPUT_CONSTANTS
    if (searched := recipe.searched) is None:
        return
    for normals_only in (False, True) if Needs.NORMALS in searched.needs else (False,):
        yield "describe", "describe", describe_constants(searched, False, searched.search == "cuml", normals_only)
    if searched.needs & (Needs.COUNT | Needs.DROP | Needs.HEIGHT):
        yield "surroundings", "count_within", {"WIDE": 0}
    yield "index", "hilbert_keys", {"WIDE": 0}


def kernels_for_files(settings: Settings, recipe: Recipe, point_format: int, is_laz: bool) -> Iterator[Wanted]:
    """For inputs that the GPU decodes."""

    def coder(encoding: bool, whole: bool) -> Wanted:
        constants = {"ENCODING": int(encoding), "WHOLE": int(whole)}
        if is_layered:
            return "layered", "code_chunks", {**constants}
        return "pointwise", "code_chunks", {**constants, "MOST_EXTRA_BYTES": MOST_EXTRA_BYTES}

    is_layered = point_format >= FIRST_LAYERED_FORMAT
    writes_laz = settings.format == "laz" or (is_laz and not settings.format)
    is_spliced, is_classified = is_laz and is_layered and writes_laz, CLASS_BYTES in recipe.carried_fields
    if is_laz:
        yield coder(encoding=False, whole=False)
    if any(step.name == MAPS for step in recipe.steps):  # it writes no points
        return
    if is_laz and (recipe.fields_from_records or not is_spliced):
        yield coder(encoding=False, whole=True)
    if writes_laz and (is_classified or not is_spliced):
        yield coder(encoding=True, whole=not is_spliced)
    if writes_laz and is_layered and not (is_classified and is_spliced):
        yield "encode", "encode", {}
    yield "records", "join_runs", {}
