"""What each command does. A docstring here is that command's help."""

from __future__ import annotations

import contextlib
import json
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from zarr import registry
from zarr.api import synchronous
from zarr.display import overview
from zarr.display.info import describe
from zarr.display.text import counted, printable
from zarr.engine.compiled import loader
from zarr.nodes.group import Group
from zarr.nodes.paths import join
from zarr.ome.image import levels_in
from zarr.ome.versions import ome_of
from zarr.storage.path import StorePath
from zarr.tools import exports
from zarr.tools.migrating import migration
from zarr.tools.sources.hdf5 import is_hdf5_file
from zarr.tools.sources.locations import place_of, writing_to
from zarr.tools.sources.opening import InFile, is_file_source
from zarr.tools.verifying.unfinished import unfinished_at
from zarr.typedefs import ZarrFormat

_OPTIONAL = ("chunks", "shards", "compressors", "zarr_format", "without_files", "encoding")
_PYRAMID_OPTIONS = (
    "levels",
    "method",
    "axes",
    "scales",
    "units",
    "translation",
    "channels",
    "factors",
    "version",
)


def _options_for(location: str, arguments: Namespace, own: Any = None) -> Any:
    return (arguments.storage_options if own is None else own) if "://" in location else None


def _source(arguments: Namespace) -> StorePath:
    place = place_of(arguments.source, "r", _options_for(arguments.source, arguments))
    return place / getattr(arguments, "path", "")


def _open(arguments: Namespace) -> Any:
    place = _source(arguments)
    return synchronous.open(place.store, path=place.path, mode="r")


def _report(arguments: Namespace, document: Any, *lines: object) -> None:
    print(json.dumps(document, indent=2) if arguments.json else "\n".join(map(printable, lines)))


@contextlib.contextmanager
def _work(arguments: Namespace) -> Iterator[dict[str, Any]]:
    """The arguments that say how long work is run."""
    options = {"max_mem": arguments.max_mem, "progress": arguments.progress}
    if arguments.scheduler is None:
        yield options
        return
    distributed = registry.require("distributed", "distributed", "--scheduler")
    with distributed.Client(arguments.scheduler, set_as_default=False) as client:
        yield {**options, "executor": client}


def _copied_from(location: str, path: str, storage_options: Any) -> Any:
    if is_hdf5_file(location):
        return InFile(location, path)
    if not is_file_source(location):
        return place_of(location, "r", storage_options) / path
    if path:
        raise ValueError(
            f"{location} is one array, and has nothing at the path {path!r}. Leave the path out."
        )
    return location


def _transfer(arguments: Namespace) -> dict[str, Any]:
    """The arguments that `copy` and `rechunk` share."""
    temp, own = arguments.temp_store, arguments.dest_storage_options
    return {
        "source": _copied_from(arguments.source, arguments.path, _options_for(arguments.source, arguments)),
        "dest": arguments.dest,
        "name": arguments.dest_path,
        "storage_options": _options_for(arguments.dest or "", arguments) if own is None else own,
        "temp_store": temp and place_of(temp, "a", _options_for(temp, arguments, own)),
        **{name: value for name, value in vars(arguments).items() if name in _OPTIONAL},
    }


def info(arguments: Namespace) -> None:
    """Describe an array or a group, with its attributes, and the arrays below a group."""
    node, failure = _open(arguments), None
    nodes = {"": node}
    if isinstance(node, Group):
        try:
            nodes |= sorted(node.members(max_depth=None), key=lambda pair: pair[0])
        except (ValueError, OSError) as error:
            failure = f"The arrays cannot be listed: {error}"
    arrays = {path: member for path, member in nodes.items() if path and not isinstance(member, Group)}
    groups = [path for path, member in nodes.items() if isinstance(member, Group)]
    unfinished = [join(node.path, path) for path in unfinished_at(node.store_path, nodes, groups)]
    if arguments.json:
        table = {"arrays": None if failure else [describe(array) for array in arrays.values()]}
        document = describe(node, arguments.complete) | (table if isinstance(node, Group) else {})
        _report(arguments, document | {"unfinished": unfinished})
    else:
        summary = node.info_complete() if arguments.complete else node.info
        lines = overview.lines(str(summary), node.metadata, {path: a.metadata for path, a in arrays.items()})
        notes = [failure] * bool(failure) + [
            f"A copy, a creation or a removal is not finished at /{path}. If it was interrupted, repeat it."
            for path in unfinished
        ]
        _report(arguments, None, *lines, *[""] * bool(notes), *notes)


def tree(arguments: Namespace) -> None:
    """Show the members of a group."""
    group, level = _open(arguments), arguments.level
    if not isinstance(group, Group):
        raise ValueError(f"{group.store_path} is an array, which has no members. Use `zarr info`.")
    if arguments.json:
        members = group.members(level)
        _report(arguments, [describe(node) for node in (group, *(node for _, node in members))])
    else:
        print(group.tree(level=level, max_nodes=sys.maxsize, plain=not sys.stdout.isatty()))


def copy(arguments: Namespace) -> None:
    """Copy an array or a hierarchy. Repeat the command to resume it."""
    lines: list[str] = []
    with _work(arguments) as work:
        counts = exports.copy(
            **_transfer(arguments),
            **work,
            if_exists=arguments.if_exists,
            delete=arguments.delete,
            dry_run=arguments.dry_run,
            log=lines.append,
        )
    _report(arguments, counts._asdict(), *(lines if arguments.verbose or arguments.dry_run else lines[-1:]))


def sync(arguments: Namespace) -> None:
    """Make a copy equal to its source, and send only what differs. Repeat the command to finish it."""
    copy(arguments)


def tune(arguments: Namespace) -> None:
    """Try codecs on samples, and advise on chunks, shards and codecs. With --json, print an --encoding."""
    source = _copied_from(arguments.source, arguments.path, _options_for(arguments.source, arguments))
    own = {name: getattr(arguments, name) for name in ("reads", "goal", "tolerance", "dest", "portable")}
    advice = exports.tune(source, **own)
    _report(arguments, advice.to_dict(), *str(advice).splitlines())


def rechunk(arguments: Namespace) -> None:
    """Copy an array or a hierarchy into other chunks, codecs or format. Repeat the command to resume it."""
    with _work(arguments) as work:
        node = exports.rechunk(**_transfer(arguments), **work, overwrite=arguments.overwrite)
    about = "" if isinstance(node, Group) else f" {node.shape} {node.dtype}"
    _report(arguments, describe(node), f"all done: {node.store_path}{about}")


def pyramid(arguments: Namespace) -> None:
    """Write a multiscale OME-Zarr image, or add levels to one. Repeat the command to resume it."""
    own = {name: getattr(arguments, name) for name in (*_PYRAMID_OPTIONS, "overwrite")}
    with contextlib.ExitStack() as stack:
        transfer = _transfer(arguments)
        source = transfer.pop("source")
        if arguments.dest is None and isinstance(source, StorePath):
            options = _options_for(arguments.source, arguments)
            source = stack.enter_context(writing_to(arguments.source, options, "r+")) / arguments.path
        group = exports.pyramid(source, **transfer, **own, **stack.enter_context(_work(arguments)))
    levels = levels_in(ome_of(group.metadata.attributes)["multiscales"][0])
    shapes = [getattr(group[level.path], "shape", ()) for level in levels]
    _report(
        arguments,
        describe(group) | {"levels": shapes},
        f"all done: {group.store_path}, {counted(len(shapes), 'level')} from {shapes[0]} to {shapes[-1]}",
    )


def serve(arguments: Namespace) -> None:
    """Serve an array or a hierarchy to viewers in a browser, read-only and to this machine, until Ctrl-C."""
    with exports.serve(_source(arguments), port=arguments.port, quiet=True) as server:
        _report(arguments, {"url": server.url, "links": server.links}, *str(server).splitlines())
        sys.stdout.flush()
        with contextlib.suppress(KeyboardInterrupt):
            server.wait()


def verify(arguments: Namespace) -> int:
    """Decode all that is stored. The exit status is 1 if there is damage."""
    if (source := arguments.original) is not None:
        options = _options_for(source, arguments, arguments.source_storage_options)
        source = _copied_from(source, arguments.source_path, options)
    elif (
        arguments.source_path
        or arguments.source_storage_options is not None
        or arguments.tolerance is not None
    ):
        raise ValueError(
            "--source-path, --source-storage-options and --tolerance need --source. "
            "Add it, or leave them out."
        )
    with _work(arguments) as work:
        report = exports.verify(
            _source(arguments),
            source=source,
            tolerance=arguments.tolerance,
            require_all_chunks=arguments.require_all_chunks,
            **work,
        )
    _report(arguments, report.to_dict(), *str(report).splitlines())
    return 0 if report.ok else 1


def consolidate(arguments: Namespace) -> None:
    """Gather the metadata of a hierarchy in its root, so that it opens in one request."""
    options = _options_for(arguments.source, arguments)
    with writing_to(arguments.source, options, "r+") as place, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata is optional")
        group = synchronous.consolidate_metadata(place.store, path=(place / arguments.path).path)
    copies = group.metadata.consolidated_metadata
    count = len(copies.flattened_metadata) if copies else 0
    _report(arguments, {"nodes": count}, f"consolidated {counted(count, 'node')}")


def compile(arguments: Namespace) -> None:
    """Build the compiled loop now, as for a container's image. It needs the `fast` extra."""
    file = loader.build()
    _report(arguments, {"file": str(file)}, f"the compiled loop is in {file}")


def _report_files(arguments: Namespace, written: list[str], removed: list[str]) -> None:
    lines = [*(f"write {key}" for key in written), *(f"remove {key}" for key in removed)]
    summary = (
        f"{'dry run' if arguments.dry_run else 'all done'}: {len(written)} written, {len(removed)} removed"
    )
    shown = lines if arguments.verbose or arguments.dry_run else []
    _report(arguments, {"written": written, "removed": removed}, *shown, summary)


def _remove(place: StorePath, zarr_format: ZarrFormat, force: bool, dry_run: bool) -> list[str]:
    return place.run(migration.remove_metadata(place, zarr_format, force, dry_run))


def migrate(arguments: Namespace) -> None:
    """Give a format 2 hierarchy format 3 metadata. The chunks stay as they are."""
    location, dry_run, removed = arguments.dest or arguments.source, arguments.dry_run, []
    with writing_to(location, _options_for(location, arguments), "a" if arguments.dest else "r+") as dest:
        source = _source(arguments) if arguments.dest else dest
        if arguments.overwrite:
            # The old files go only once it is certain that there will be new ones.
            migration.migrate(source, dest, dry_run=True, overwrite=True)
            removed += _remove(dest, 3, arguments.force, dry_run)
        paths = migration.migrate(source, dest, dry_run=dry_run, overwrite=arguments.overwrite)
        if arguments.remove_v2_metadata:
            removed += _remove(dest, 2, dry_run, dry_run)
    _report_files(arguments, [join(path, "zarr.json") for path in paths], removed)


def remove_metadata(arguments: Namespace) -> None:
    """Remove the metadata files of one format. The chunks stay."""
    zarr_format: ZarrFormat = 2 if arguments.zarr_format == "v2" else 3
    with writing_to(arguments.source, _options_for(arguments.source, arguments), "r+") as place:
        _report_files(arguments, [], _remove(place, zarr_format, arguments.force, arguments.dry_run))
