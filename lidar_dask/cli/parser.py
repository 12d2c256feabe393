"""The commands and their arguments."""

import argparse
from typing import Any, NoReturn

from .._version import VERSION
from ..text import printable, suggestion
from .options import GROUPS, WORKER_OPTIONS, add_options

SUITES = ("arrays", "files", "variants", "memory", "scale", "simulation")


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)  # an abbreviation would break when a flag is added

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
    parser = Parser(prog="lidar-dask", description="Exact, seam-free geometric features for LiDAR tiles.")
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

    submit = command(
        "jobs.submit",
        "add features to tiles",
        usage="%(prog)s PATH... [options]",
        epilog="Run the same command again to resume. Exit status: 0 when every tile is done, 1 when some are not, "
        "2 when the request is wrong and nothing ran.",
    )
    submit.add_argument("paths", nargs="+", metavar="PATH", help="LAS, LAZ or COPC files, folders or patterns")
    add_config(submit)
    submit.add_argument("-v", "--verbose", action="store_true", help="print every event of the job's log as it happens")
    for title, names in GROUPS.items():
        add_options(submit.add_argument_group(title), names)

    demo = command("tools.demo", "generate a small town, add its features, and draw them")
    demo.add_argument("-o", "--output", default="lidar-dask-demo", metavar="DIR", help="default: %(default)s")
    demo.add_argument("--tiles-only", action="store_true", help="only generate the input tiles, in DIR/tiles")
    add_options(demo, ["device"])

    plot = command("tools.plot", "draw a feature of some outputs, from above, as a PNG")
    plot.add_argument("paths", nargs="+", metavar="FILE", help="LAS, LAZ or Parquet files, or folders of them")
    plot.add_argument("--feature", default="planarity", metavar="NAME", help="any column (default: %(default)s)")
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
    bench.add_argument("paths", nargs="*", metavar="SAMPLE", help="adjacent tiles to repeat (default: the demo town)")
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
    bench.add_argument("--disk", metavar="DIR", help="a folder on a real disk, for the suite variants")
    bench.add_argument("--no-peers", action="store_false", dest="peers", help="time only lidar-dask")
    add_options(bench, ["device"])
    return parser
