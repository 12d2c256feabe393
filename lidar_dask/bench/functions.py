"""Users' functions over the block: one that does next to nothing, and a small PyTorch model."""

import importlib
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

from .. import text
from ..cluster.launch import start_cluster
from ..jobs.submit import map_tiles
from ..tiles.given import Tile
from . import peers
from .common import Bench
from .files import WARMING_TILES, block_of, run_job, with_peak

REACH = 20
FEATURES = ("planarity", "linearity", "verticality")
HIDDEN, BATCH_ROWS = 64, 1 << 20


def functions(bench: Bench) -> Iterator[str]:
    """A user's function, LAZ to LAZ (warm cluster, one run each; inputs and outputs on --disk, if given)"""
    cases: dict[str, tuple[Any, dict[str, Any]]] = {f"z as float32, reach {REACH} m": (height, {})}
    if peers.installed("torch"):
        needs = {"fields": "intensity", "features": FEATURES, "memory": "2GB"}
        cases[f"a PyTorch network on 3 features, reach {REACH} m"] = score, needs
    with (
        start_cluster(device=bench.engine, dashboard_address="127.0.0.1:0") as client,
        block_of(bench, bench.tile.path, bench.block, bench.disk) as paths,
    ):
        for name, (function, options) in cases.items():
            start = partial(map_tiles, function, reach=REACH, **options)
            job = partial(run_job, bench, client, where=bench.disk, start=start)
            job(paths[: WARMING_TILES if bench.engine == "gpu" else 1])
            yield from with_peak(f"{name}, {text.counted(len(paths), 'tile')}", job(paths))


def height(tile: Tile) -> dict[str, Any]:
    return {"height": tile.xyz[:, 2].astype("float32")}


@cache
def _network(device: Any) -> Any:
    nn = importlib.import_module("torch").nn
    layers = nn.Linear(len(FEATURES) + 1, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 1)
    return nn.Sequential(*layers).to(device)


def score(tile: Tile) -> dict[str, Any]:
    torch = importlib.import_module("torch")
    columns = [tile["intensity"].astype("float32") / 65535, *(tile[name] for name in FEATURES)]
    inputs = torch.stack([torch.from_dlpack(column) for column in columns], dim=1).nan_to_num()
    with torch.no_grad():
        return {"score": torch.cat([_network(inputs.device)(batch) for batch in inputs.split(BATCH_ROWS)])[:, 0]}
