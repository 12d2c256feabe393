"""The text of each kernel file, with its constants and includes in place. Needs no GPU."""

import re
from importlib.resources import files

from ...models import network_inputs
from ...models.forest import Link
from ...models.network import HEAD_LAYERS, MULTIPLIER_BITS, POINT_LAYERS
from ...spec import features, grid, tags
from ...spec.features import F, Needs
from ...spec.recipe import Recipe
from .. import network, packed_forest, tin
from ..base import CORE

# Without contraction, a formula rounds alike in every specialisation of a kernel.
OPTIONS = ("--std=c++17", "--fmad=false")
MAX_IN_REGISTERS = 128
PREDICT_BLOCK = 64
MAX_STAGED_INPUTS = 192  # a block's keys then fill the 48 KB of shared memory that every GPU offers
Constants = dict[str, int | float | str]

_SHARED: Constants = {
    **{f"F_{feature.name}": feature.value for feature in F},
    "FEATURE_COUNT": len(F),
    "CORE": CORE,
    **{
        name: getattr(features, name)
        for name in (
            *("FULL_HEIGHT", "LINE_RATIO", "NORMAL_NOISE", "NORMAL_STEPS", "MAX_NEIGHBOURS", "DISTANCE_STEPS"),
            *("TERRAIN_POINTS", "TERRAIN_SOFTENING", "TERRAIN_RIDGE", "TERRAIN_DAMPING"),
        )
    },
    **{name: getattr(tags, name) for name in ("GROUND", "IGNORED", "CHANNEL_SHIFT", "MULTIPLE")},
    **{name: getattr(grid, name) for name in ("DECIMALS", "DECIMAL_TOLERANCE")},
}
TIN_CONSTANTS: Constants = {
    name: getattr(tin, name) for name in ("NO_LEVEL", "MOST_COORDINATE", "ROUNDING", "CURVE_BITS")
}
NETWORK_INPUT_CONSTANTS: Constants = {
    **{name: getattr(network, name) for name in ("CELL", "ONE_BITS", "FRACTION_BITS")},
    **{
        name: getattr(network_inputs, name)
        for name in ("WIDTH", "ZERO", "LATER_RETURN", "NOT_LAST_RETURN", "EAST", "NORTH")
    },
}
SLAB = 32  # channels that a warp multiplies at once
NETWORK_CONSTANTS: Constants = {
    **{name: getattr(network, name) for name in ("CELL", "NO_CELL", "NO_POINT", "FULL_ODDS")},
    "SLAB": SLAB,
    "MULTIPLIER_BITS": MULTIPLIER_BITS,
    "POINT_SLABS": POINT_LAYERS[0].outputs // SLAB,
    "HEAD_SLABS": HEAD_LAYERS[0].outputs // SLAB,
    "ARCHITECTURE": "__CUDA_ARCH__",  # whose instructions multiply. A card can run those of an older one too
}
_FOREST_CONSTANTS = (
    *("INPUT_SHIFT", "INPUT_MASK", "CHILD_SHIFT", "MAGNITUDE_BITS", "INFINITY_BITS", "NAN_KEY"),
    *("EXP_SQUARINGS", "EXP_TERMS", "LEAST_EXPONENT"),
)


def source(name: str, constants: Constants) -> str:
    """Includes are pasted in, since CuPy's cache would not notice a change in an included file."""
    seen: set[str] = set()

    def paste(file: str) -> str:
        if file in seen:
            return ""
        seen.add(file)
        text = (files(__package__) / "cuda" / file).read_text(encoding="utf-8")
        return re.sub(r'^#include "(.+)"$', lambda match: paste(match[1]), text, flags=re.MULTILINE)

    defines = "".join(f"#define {key} {value}\n" for key, value in {**_SHARED, **constants}.items())
    return defines + paste(f"{name}.cu")


def describe_constants(recipe: Recipe, wide: bool, lists: bool, normals_only: bool) -> Constants:
    ks = [k for k, _ in recipe.scales]
    in_registers = max((k for k in ks if 0 < k <= MAX_IN_REGISTERS), default=32)
    tensor = Needs.NORMALS in recipe.needs and not normals_only
    return {
        "WIDE": int(wide),
        "NEIGHBOURHOOD": int(Needs.NEIGHBOURHOOD in recipe.needs),
        "SCALES": len(ks),
        "KS": ", ".join(map(str, ks)),
        "IN_REGISTERS": in_registers,
        "NEAREST": int(ks[0] > 0),
        "AUTO": int(recipe.auto),
        "LISTS": int(lists),
        "NORMALS_ONLY": int(normals_only),
        "TENSOR": int(tensor),
        "DISTANCES": int("mean_distance" in recipe.features and not normals_only),
        "TERRAIN": int(Needs.TERRAIN in recipe.needs and not normals_only),
        "MIN_BLOCKS": 3 if in_registers > 64 else 4 if wide or tensor or in_registers > 32 else 5,  # register budget
    }


def predict_constants(inputs: int, classes: int, link: Link, vector_leaves: bool) -> Constants:
    return {
        **{name: getattr(packed_forest, name) for name in _FOREST_CONSTANTS},
        **{f"LINK_{kind.name}": kind.value for kind in Link},
        "LINK": link.value,
        "INPUTS": inputs,
        "CLASSES": classes,
        "VECTOR_LEAVES": int(vector_leaves),
        "BLOCK": PREDICT_BLOCK,
        "STAGED": int(inputs <= MAX_STAGED_INPUTS),
    }
