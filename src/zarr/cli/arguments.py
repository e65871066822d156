"""What the `zarr` command takes."""

from __future__ import annotations

import argparse
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from zarr._version import __version__
from zarr.cli import commands
from zarr.ome.versions import FORMATS
from zarr.tools.copying.options import IF_EXISTS
from zarr.tools.sources.tiff.finding import has_tiff_suffix
from zarr.tools.tasks.runner import DEFAULT_MAX_MEM
from zarr.tuning.trials import GOALS

T = TypeVar("T")

_LOCATION = "a folder, a .zip or a URL"
_SOURCE = "a folder, a .zip, a URL, a .npy, HDF5, netCDF-4 or TIFF file, or a folder or quoted glob of TIFFs"
_WITHOUT_FILES = "leave behind the files that are not Zarr's"


class UsageError(Exception):
    """The command line is wrong."""


class _Once(argparse.Action):
    """Stores an option's value. argparse's own action lets a second value replace the first in silence."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        value = self.const if self.nargs == 0 else values
        flag, earlier = vars(namespace).setdefault("given", {}).setdefault(self.dest, (option_string, value))
        if earlier != value:
            fault = "is given twice" if flag == option_string else f"contradicts {flag}"
            parser.error(f"{option_string} {fault}. Give one value")
        setattr(namespace, self.dest, value)


class _Compressors(argparse.Action):
    """Gathers the codecs of a repeated option, in their order."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        if hasattr(namespace, self.dest):
            earlier = getattr(namespace, self.dest)
            values = [*(earlier if isinstance(earlier, list) else [earlier]), values]
            if any(value in (None, "auto", "keep", "tuned") for value in values):
                parser.error(f"{option_string} none, auto, keep or tuned cannot be combined with another")
        setattr(namespace, self.dest, values)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.register("action", None, _Once)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")


def _unique(pairs: Iterable[tuple[str, T]]) -> dict[str, T]:
    result: dict[str, T] = {}
    for name, value in pairs:
        if name in result:
            raise argparse.ArgumentTypeError(f"{name!r} is given twice")
        result[name] = value
    return result


def _named(text: str, convert: Callable[[str], T]) -> dict[str, T]:
    pairs = (part.rsplit("=", 1) for part in text.split(","))
    return _unique((name.strip(), convert(value)) for name, value in pairs)


def _lengths(text: str) -> tuple[int, ...] | dict[str, int] | str | None:
    if text in ("auto", "keep", "none"):
        return None if text == "none" else text
    try:
        if "=" in text:
            return _named(text, int)
        return tuple(map(int, text.split(",")))
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected lengths such as 730,10,10 or time=-1,lat=10, got {text!r}"
        ) from None


def _by_name(convert: Callable[[str], Any], example: str, *, lists: bool = False) -> Callable[[str], Any]:
    """A reader of NAME=VALUE,..., and else of one value or, with `lists`, of VALUE,VALUE,..."""

    def read(text: str) -> Any:
        try:
            if "=" in text:
                return _named(text, convert)
            return [*map(convert, text.split(","))] if lists else convert(text)
        except ValueError:
            raise argparse.ArgumentTypeError(f"expected values such as {example}, got {text!r}") from None

    return read


def _axes(text: str) -> Any:
    return _by_name(str, "lat=space,lon=space", lists=True)(text) if "," in text else list(text)


def _factors(text: str) -> Any:
    if "/" in text:
        return [*map(_factors, text.split("/"))]
    return text if text == "auto" else _by_name(int, "2, z=1, auto or z=1/z=1/2")(text)


def _channels(text: str) -> Any:
    return (
        _by_name(str, "DAPI=blue,GFP=green", lists=True)(text) if text[:1] not in "[{" else json.loads(text)
    )


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    """What a command line says. Raises UsageError."""
    # argparse would take the value in `--chunks -1,10,10` for an option.
    joined: list[str] = []
    for word in argv:
        if (joined and joined[-1] in ("--chunks", "--shards", "--read") and word.startswith("-1,")) or (
            joined and joined[-1] == "--translation"
        ):
            word = f"{joined.pop()}={word}"
        joined.append(word)
    parser = build_parser()
    arguments, surplus = parser.parse_known_args(joined)
    # A glob of two files leaves nothing over, and the second must not become the destination.
    if any(has_tiff_suffix(word) for word in (*surplus, getattr(arguments, "dest", None) or "")):
        raise UsageError("Give one source, and then the destination. Put a glob in quotes, as in 'z*.tif'.")
    if surplus:
        parser.error(f"unrecognized arguments: {' '.join(surplus)}")
    if arguments.run is commands.rechunk and not vars(arguments).keys() & {"chunks", "encoding"}:
        raise UsageError("rechunk needs --chunks or --encoding. See `zarr rechunk --help`.")
    return arguments


def _json_object(text: str | bytes) -> dict[str, Any]:
    try:
        if isinstance(value := json.loads(text, object_pairs_hook=_unique), dict):
            return value
    except ValueError:
        pass
    # The text is not repeated: it may hold a secret.
    raise argparse.ArgumentTypeError("""expected a JSON object, such as '{"anon": true}'""")


def _encoding(text: str) -> dict[str, Any]:
    try:
        return _json_object(text if text.lstrip().startswith("{") else Path(text).read_bytes())
    except OSError as error:
        raise argparse.ArgumentTypeError(f"expected JSON, or a file that has it: {error}") from None


def _compressor(text: str) -> Any:
    return None if text == "none" else _json_object(text) if text.startswith("{") else text


def _switch(parser: argparse.ArgumentParser, flag: str, help: str) -> None:
    parser.add_argument(flag, action=argparse.BooleanOptionalAction, default=False, help=help)


def _add_work(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--max-mem", default=DEFAULT_MAX_MEM, metavar="SIZE", help="the memory of a task (%(default)s)")
    add("--scheduler", metavar="ADDRESS", help="run the tasks on this dask.distributed cluster")
    add("--progress", action=argparse.BooleanOptionalAction, help="show a bar (default: in a terminal)")


def _add_transfer(parser: argparse.ArgumentParser, *, is_for_pyramid: bool = False) -> None:
    add, absent = parser.add_argument, argparse.SUPPRESS
    add("source", metavar="SRC", help=_SOURCE)
    if not is_for_pyramid:
        add("dest", metavar="DST", help=f"{_LOCATION}, which becomes the copy")
    else:
        add("dest", metavar="DST", nargs="?", help=f"{_LOCATION}, or an .ozx (default: add levels to SRC)")
    add("--path", default="", help="the node's path inside SRC")
    add("--dest-path", help="the copy's path inside DST")
    add(
        "--dest-storage-options",
        type=_json_object,
        metavar="JSON",
        help="other options for DST and --temp-store",
    )
    add(
        "--chunks",
        type=_lengths,
        default=absent,
        help="N,N,... or NAME=N,..., with -1 for a whole axis; auto; or keep",
    )
    add("--shards", type=_lengths, default=absent, help="as --chunks, or none")
    add(
        "--compressor",
        dest="compressors",
        action=_Compressors,
        type=_compressor,
        default=absent,
        metavar="CODEC",
        help="a name such as zstd, a codec's JSON, tuned or none; repeat it for a chain",
    )
    if not is_for_pyramid:
        add(
            "--encoding",
            type=_encoding,
            default=absent,
            metavar="JSON",
            help="options by array, or a file of them, as from `zarr tune --json`",
        )
        add("--zarr-format", type=int, choices=(2, 3), default=absent, help="default: that of SRC")
    add("--temp-store", metavar="LOCATION", help="where an intermediate goes (default: inside DST)")
    _add_work(parser)


def _add_pyramid(parser: argparse.ArgumentParser) -> None:
    add, methods = parser.add_argument, ("mean", "max", "min", "mode", "stride")
    add("--levels", type=int, metavar="N", help="how many resolutions (default: down to 256 pixels)")
    add("--method", choices=methods, help="default: mean, and mode for labels")
    add("--axes", type=_axes, help="such as czyx, NAME,NAME,... or NAME=TYPE,... (default: those of SRC)")
    add(
        "--scales",
        type=_by_name(float, "y=0.5,x=0.5", lists=True),
        help="a pixel's size: N,... or NAME=N,...",
    )
    add("--units", type=_by_name(str, "t=second,x=meter"), help="one for all of space, or NAME=UNIT,...")
    add(
        "--translation",
        type=_by_name(float, "z=10,x=-4", lists=True),
        help="the first pixel's place, as --scales",
    )
    add("--channels", type=_channels, help="NAME,NAME,..., NAME=COLOR,..., or JSON as for zarr.pyramid")
    add(
        "--factors",
        type=_factors,
        help="N, NAME=N,... or auto; or one for each level, between / (default: 2)",
    )
    add("--version", choices=[*FORMATS], help="that of OME-Zarr (default: 0.5)")
    _switch(parser, "--overwrite", "replace a node in the way; without DST, the levels after the first")


def _add_tolerance(parser: argparse.ArgumentParser) -> None:
    read = _by_name(float, "0.01 or heat=0.05,sea=0.01")
    parser.add_argument("--tolerance", type=read, help="the largest absolute error: N or NAME=N,...")


def _add_tune(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SRC", help=_SOURCE)
    add("--path", default="", help="the node's path inside SRC")
    add(
        "--read",
        dest="reads",
        action="append",
        type=_lengths,
        help="a usual read: N,N,... or NAME=N,...; repeat it for others",
    )
    add("--goal", choices=GOALS, default="balanced", help="default: balanced")
    _add_tolerance(parser)
    add("--dest", metavar="LOCATION", help="where the data will live (default: where SRC does)")
    add(
        "--portable",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="choose only codecs that TensorStore reads",
    )


def build_parser() -> argparse.ArgumentParser:
    """The parser. Its result's `run` is the function of the command."""
    parser = _Parser(prog="zarr", description="Look at, tune, copy, rechunk, serve and check Zarr data.")
    parser.add_argument("--version", action="version", version=f"zarr {__version__}")
    parser.add_argument("--traceback", action="store_true", help="show where an error came from")
    _switch(parser, "--verbose", "name each node or file that is written or removed")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Callable[[Any], int | None], *, on_node: bool = False) -> argparse.ArgumentParser:
        sub = subparsers.add_parser(run.__name__.replace("_", "-"), help=run.__doc__, description=run.__doc__)
        sub.set_defaults(run=run)
        if on_node:
            sub.add_argument("source", metavar="STORE", help=_LOCATION)
            sub.add_argument("--path", default="", help="the node's path inside STORE")
        sub.add_argument("--json", action="store_true", help="report as JSON")
        sub.add_argument("--storage-options", type=_json_object, metavar="JSON", help="the options of URLs")
        return sub

    sub = command(commands.info, on_node=True)
    sub.add_argument("--complete", action="store_true", help="also count what is stored")

    sub = command(commands.tree, on_node=True)
    sub.add_argument("--level", type=int, metavar="N", help="how many levels of subgroups to enter")

    sub = command(commands.copy)
    _add_transfer(sub)
    sub.set_defaults(delete=False)
    sub.add_argument(
        "--if-exists", choices=IF_EXISTS, default="raise", help="for an array or a file in the way"
    )
    sub.add_argument("--overwrite", dest="if_exists", nargs=0, const="replace", help="--if-exists replace")
    _switch(sub, "--dry-run", "say what would be copied")
    _switch(sub, "--without-files", _WITHOUT_FILES)

    sub = command(commands.sync)
    _add_transfer(sub)
    sub.set_defaults(if_exists="update")
    _switch(sub, "--delete", "also remove the nodes and files that only DST has")
    _switch(sub, "--dry-run", "say what would be sent and removed")
    _switch(sub, "--without-files", _WITHOUT_FILES)

    _add_tune(command(commands.tune))

    sub = command(commands.rechunk)
    _add_transfer(sub)
    _switch(sub, "--without-files", _WITHOUT_FILES)
    _switch(sub, "--overwrite", "replace a node in the way")

    sub = command(commands.pyramid)
    _add_transfer(sub, is_for_pyramid=True)
    _add_pyramid(sub)

    sub = command(commands.serve, on_node=True)
    sub.add_argument("--port", type=int, default=0, metavar="N", help="default: any that is free")

    sub = command(commands.verify, on_node=True)
    sub.add_argument("--source", dest="original", metavar="SRC", help="compare with what it is a copy of")
    sub.add_argument("--source-path", default="", help="the node's path inside SRC")
    sub.add_argument(
        "--source-storage-options", type=_json_object, metavar="JSON", help="other options for SRC"
    )
    _add_tolerance(sub)
    _switch(sub, "--require-all-chunks", "count a chunk that is not stored as damage")
    _add_work(sub)

    command(commands.consolidate, on_node=True)
    command(commands.compile)

    sub = command(commands.migrate)
    sub.add_argument("zarr_format", choices=("v3",), help="the new format")
    sub.add_argument("source", metavar="STORE", help=_LOCATION)
    sub.add_argument("dest", metavar="OUTPUT", nargs="?", help="where the metadata goes, if not in STORE")
    _switch(sub, "--dry-run", "say what would be written")
    _switch(sub, "--overwrite", "replace format 3 metadata")
    _switch(sub, "--force", "with --overwrite, also remove format 3 metadata that has no format 2 twin")
    _switch(sub, "--remove-v2-metadata", "remove the format 2 metadata afterwards")

    sub = command(commands.remove_metadata)
    sub.add_argument("zarr_format", choices=("v2", "v3"), help="the format whose files go")
    sub.add_argument("source", metavar="STORE", help=_LOCATION)
    _switch(sub, "--force", "even where a node has no metadata of the other format")
    _switch(sub, "--dry-run", "say what would be removed")
    return parser
