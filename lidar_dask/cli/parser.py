"""The commands and their arguments."""

import argparse
import re
from collections.abc import Collection, Mapping
from typing import Any, NoReturn

from .._version import VERSION
from ..spec.classes import LEARNERS, NOT_FOR_CLASSIFY, NOT_FOR_TRAIN
from ..spec.functions import NOT_FOR_MAP
from ..spec.maps import NOT_FOR_RASTER
from ..text import printable, suggestion
from .options import CLASSIFY_GROUP, GROUPS, RASTER_GROUP, WORKER_OPTIONS, add_options

SUITES = (
    *("arrays", "files", "variants", "memory", "classify", "raster", "shapes", "huge", "remote", "scale"),
    *("simulation", "map", "ground", "terrain", "sites"),
)
JOB_EPILOG = (
    "Run the same command again to resume. Exit status: 0 when every tile is done, 1 when some are not, "
    "2 when the request is wrong and nothing ran."
)
CLASSIFY_HELPS = {
    "output": "folder for the outputs (default: classified)",
    "features": "columns to write as well (default: none)",
    "k": "neighbours, for --features without a model (default: 20). A model has its own",
    "ignore_classes": "classes that stay, and are left out of neighbourhoods",
    "ignore_withheld": "withheld points are left out of neighbourhoods",
}
RASTER_HELPS = {
    "output": "folder for the rasters and their mosaics, local or s3:// (default: maps)",
    "ground": "what the terrain is made of: the ground classes (default), or the ground filter's points",
    "ground_classes": "classes that are ground (default: 2,9)",
    "ignore_classes": "classes to leave out, beside the noise classes 7,18,65,66",
    "ignore_withheld": "leave withheld points out (default)",
}
MAP_USAGE = "%(prog)s FILE.py:FUNCTION PATH... [options]"
MAP_HELPS = {
    "output": "folder for the outputs, local or s3:// (default: mapped)",
    "features": "the features that the function gets (default: none)",
    "fields": "the tiles' fields that the function gets, such as intensity (default: none)",
}
TRAIN_USAGE = "%(prog)s PATH... --model FILE [options]"
TRAIN_HELPS = {
    "features": "the model's inputs (default: a choice that carries over to other sites)",
    "k": "neighbours: 20, 10,20,50 or auto (default: those of that choice)",
    "fields": "the tiles' fields that are inputs too, such as intensity, or none (default: those of that choice)",
    "overwrite": "replace the model's file",
    "ignore_withheld": "withheld points are left out of neighbourhoods",
}


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)  # an abbreviation would break when a flag is added
        self._negative_number_matcher = re.compile(r"-\.?[0-9]")  # so that --bounds -5,0,5,9 is a value, not a flag

    def parse_known_args(self, *arguments: Any, **options: Any) -> Any:
        namespace, unknown = super().parse_known_args(*arguments, **options)
        flags = [word.partition("=")[0] for word in unknown if word.startswith("-")]
        if flags:
            self.error(f"there is no option {flags[0]}{suggestion(flags[0], self._option_string_actions)}")
        if unknown and isinstance(getattr(namespace, "paths", None), list):  # paths on both sides of a flag
            namespace.paths, unknown = namespace.paths + unknown, []
        return namespace, unknown

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {printable(message)}. See `{self.prog} --help`.\n")


def build_parser() -> Parser:
    parser = Parser(prog="lidar-dask", description="Exact, seam-free geometric features and classes for LiDAR tiles.")
    parser.add_argument("--version", action="version", version=f"lidar-dask {VERSION}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND", parser_class=Parser)

    def command(target: str, text: str, **more: Any) -> Parser:
        own = commands.add_parser(
            target.partition(".")[2], help=text, description=f"{text[0].upper()}{text[1:]}.", **more
        )
        own.set_defaults(command=target)
        return own

    def add_config(own: Parser) -> None:
        own.add_argument("--config", metavar="FILE", help="a YAML file of options; flags win over it")

    def job(target: str, text: str, takes_function: bool = False, **more: Any) -> Parser:
        own = command(target, text, **{"usage": "%(prog)s PATH... [options]", "epilog": JOB_EPILOG} | more)
        if takes_function:
            own.add_argument("function", metavar="FILE.py:FUNCTION", help="it is called with each tile")
        own.add_argument("paths", nargs="+", metavar="PATH", help="LAS, LAZ or COPC files, folders or patterns")
        add_config(own)
        own.add_argument(
            "-v", "--verbose", action="store_true", help="print every event of the job's log as it happens"
        )
        return own

    def add_groups(own: Parser, without: Collection[str], helps: Mapping[str, str], rasters: bool = False) -> None:
        for title, names in GROUPS.items():
            if rasters or title != RASTER_GROUP:
                add_options(own.add_argument_group(title), [name for name in names if name not in without], helps)

    add_groups(job("jobs.submit", "add features to tiles"), GROUPS[CLASSIFY_GROUP], {})
    classify = job("jobs.classify", "give each point a class: ground or not, or what a model says")
    add_groups(classify, NOT_FOR_CLASSIFY, CLASSIFY_HELPS)
    raster = job("raster.raster", "make terrain, surface, canopy and forest rasters of tiles, and their mosaics")
    add_groups(raster, NOT_FOR_RASTER, RASTER_HELPS, rasters=True)

    mapping = job("functions.map", "run a function of your own on each tile, with its halo", True, usage=MAP_USAGE)
    mapping.add_argument("--reach", metavar="M", help="metres of its neighbours that a tile comes with (default: 0)")
    mapping.add_argument(
        "--memory", metavar="SIZE", help="GPU memory that one call needs, such as 4GB (default: 100 bytes a point)"
    )
    mapping.add_argument(
        "--version", metavar="TEXT", help="outputs are redone when this changes (default: when the function does)"
    )
    add_groups(mapping, (*NOT_FOR_MAP, *GROUPS[CLASSIFY_GROUP]), MAP_HELPS)

    train = job("train.train", "fit a model to labelled tiles", usage=TRAIN_USAGE, epilog=None)
    train.add_argument("--model", required=True, metavar="FILE", help="the file to write")
    train.add_argument(
        "--classes", metavar="2,5=3+4+5,6", help="the classes to learn; = merges some (default: the common ones)"
    )
    train.add_argument("--per-class", type=int, metavar="N", help="samples of each class, over all tiles")
    train.add_argument("--seed", type=int, default=0, metavar="N", help="the same seed gives the same model")
    train.add_argument(
        "--learner",
        choices=LEARNERS,
        default=LEARNERS[0],
        help="boosted trees (default), cuML's random forest, or a network, which reads each point's surroundings",
    )
    train.add_argument("--from", dest="start", metavar="MODEL", help="the network to begin from, such as builtin")
    train.add_argument("--steps", type=int, metavar="N", help="of a network's fit (default: 2000, or 500 with --from)")
    add_groups(train, NOT_FOR_TRAIN, TRAIN_HELPS)

    demo = command("demo.demo", "generate a small town, and draw its features, classes, terrain and canopy")
    demo.add_argument("-o", "--output", default="lidar-dask-demo", metavar="DIR", help="default: %(default)s")
    demo.add_argument("--tiles-only", action="store_true", help="only generate the input tiles, in DIR/tiles")
    add_options(demo, ["device"])

    plot = command("tools.plot", "draw a raster, or a column or the classes of some outputs from above, as a PNG")
    plot.add_argument(
        "paths", nargs="+", metavar="FILE", help="LAS, LAZ or Parquet files, or folders of them; or one .tif or .vrt"
    )
    plot.add_argument(
        "--feature", metavar="NAME", help="any column (default: planarity, or the classes of tiles without features)"
    )
    plot.add_argument(
        "--section", metavar="X0,Y0,X1,Y1", help="draw a vertical slice along this line, in the tiles' CRS"
    )
    plot.add_argument("-o", "--output", metavar="PNG", help="default: FILE_NAME.png, in the current folder")

    command("tools.features", "list the features and their formulas")
    command("doctor.doctor", "check the driver, the GPU packages and each GPU")

    for target, text in (
        ("serve.cluster", "run a cluster until stopped, and write its file"),
        ("serve.worker", "add this machine's workers to a running cluster"),
    ):
        own = command(target, text)
        if target == "serve.cluster":
            own.add_argument(
                "--cluster", metavar="FILE", help="the file to write, with which clients and workers connect"
            )
        else:
            add_options(own, ["cluster"])
        add_options(own, ["interface", *WORKER_OPTIONS])
        add_options(own, ["dashboard_address"] if target == "serve.cluster" else [])
        add_config(own)

    status = command("status.status", "show the latest job in an output folder, or a cluster's jobs and workers")
    status.add_argument("folder", nargs="?", metavar="DIR", help="the output folder of a running, ended or killed job")
    add_options(status, ["cluster"])
    add_config(status)
    status.add_argument("--json", action="store_true", dest="as_json", help="as JSON")
    cancel = command("jobs.cancel", "stop a job once the tiles in hand are done")
    cancel.add_argument("job", nargs="?", metavar="JOB", help="its id, unless only one is running")
    add_options(cancel, ["cluster"])
    add_config(cancel)

    bench = command("tools.bench", "time lidar-dask beside the peers that are installed")
    bench.add_argument(
        "paths",
        nargs="*",
        metavar="SAMPLE",
        help="adjacent tiles to repeat (default: the demo town); for the suites ground, terrain and sites, "
        "a labelled file or folder for each site",
    )
    bench.add_argument("--suite", action="append", choices=SUITES, help="repeatable (default: arrays and files)")
    bench.add_argument(
        "--ablation", action="store_true", help="switch off streams, pinning, batching and the pool in turn"
    )
    bench.add_argument(
        "--points", type=int, default=18_600_000, metavar="N", help="in the benchmark tile (default: %(default)s)"
    )
    bench.add_argument(
        "--block", type=int, metavar="N", help="tiles along each side of the block (default: 4 on a GPU, else 2)"
    )
    bench.add_argument(
        "--folder", metavar="DIR", help="where files go for a while; use a RAM disk (default: the temporary folder)"
    )
    bench.add_argument(
        "--disk", metavar="DIR", help="a folder on a real disk, for the suites variants, classify, raster and huge"
    )
    bench.add_argument("--no-peers", action="store_false", dest="peers", help="time only lidar-dask")
    add_options(bench, ["device"])
    return parser
