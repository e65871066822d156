"""The names that the docs show or that other packages use are pinned in public_names.txt, with signatures.

After a deliberate change, rewrite that file with `python tests/compat/test_public_names.py`. That also pins
what the docs have come to show. To pin another name, add it to the file first.
"""

import enum
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import zarr.core

PINNED = Path(__file__).with_name("public_names.txt")
MODULES = """
    zarr.abc.buffer zarr.abc.codec zarr.abc.metadata zarr.abc.numcodec zarr.abc.store zarr.errors
    zarr.abc.url_pipeline
    zarr zarr.api.synchronous zarr.api.asynchronous zarr.buffer zarr.buffer.cpu zarr.buffer.gpu zarr.codecs
    zarr.codecs.numcodecs zarr.dtype zarr.metadata zarr.metadata.migrate_v3 zarr.registry zarr.storage
    zarr.storage._common zarr.experimental zarr.experimental.cache_store zarr.testing.buffer
    zarr.testing.stateful zarr.testing.store zarr.testing.strategies zarr.testing.utils zarr.core
""".split()  # noqa: SIM905
OPERATORS = {f"__{name}__" for name in ("array", "contains", "delitem", "getitem", "iter", "len", "setitem")}


def is_ours(thing):
    return thing.__module__.partition(".")[0] == "zarr"


def is_code(thing):
    return (inspect.isfunction(thing) or inspect.isclass(thing)) and is_ours(thing)


def exports(module):
    """Its `__all__`, or else the functions and classes that it defines."""
    if hasattr(module, "__all__"):
        return sorted(module.__all__)
    code = {name: thing for name, thing in vars(module).items() if name[0] != "_" and is_code(thing)}
    return sorted(name for name, thing in code.items() if thing.__module__ == module.__name__)


class Elided:
    def __repr__(self):
        return "..."


def signature(function):
    """Without annotations and involved defaults, whose spelling depends on versions."""

    def bare(parameter):
        plain = parameter.default is parameter.empty or type(parameter.default) in (
            str,
            int,
            bool,
            type(None),
        )
        return parameter.replace(annotation=parameter.empty, default=parameter.default if plain else Elided())

    parameters = [bare(p) for p in inspect.signature(function).parameters.values() if p.name != "self"]
    return f"{inspect.Signature(parameters)}{' async' * inspect.iscoroutinefunction(function)}"


def describe_class(path, cls, public):
    bases = [base for base in cls.__mro__[1:] if base in public]
    constructed = inspect.isfunction(cls.__init__) and not getattr(cls, "_is_protocol", False)
    arguments = signature(cls.__init__) if constructed and not issubclass(cls, enum.Enum) else ""
    nearest = [base for base in bases if not any(base in other.__mro__[1:] for other in bases)]
    yield f"class {path}{arguments}" + "".join(f" < {public[base]}" for base in nearest)
    names = {
        name
        for owner in filter(is_ours, cls.__mro__)
        for name in (*vars(owner), *getattr(owner, "__dataclass_fields__", ()))
        if (name[0] != "_" or name in OPERATORS) and not any(hasattr(base, name) for base in bases)
    }
    for name in sorted(names):
        member = getattr(cls, name, None)
        is_method = inspect.isfunction(member) or inspect.ismethod(member)
        yield f"    {name}{signature(member) if is_method else ''}"


def describe():
    old_paths = [found.name for found in pkgutil.walk_packages(zarr.core.__path__, "zarr.core.")]
    modules = map(importlib.import_module, [*MODULES, *sorted(old_paths)])
    things = {f"{m.__name__}.{name}": getattr(m, name) for m in modules for name in exports(m)}
    public = {thing: path for path, thing in reversed(things.items()) if is_code(thing)}
    for path, thing in things.items():
        if not is_code(thing):
            yield path
        elif public[thing] != path:
            yield f"{path} = {public[thing]}"
        elif inspect.isclass(thing):
            yield from describe_class(path, thing, public)
        else:
            yield path + signature(thing)


def by_name(lines):
    """The lines by the full name of what each describes."""
    named, owner = {}, ""
    for line in lines:
        name = re.match(r" *(?:class )?([\w.]+)", line)[1]
        is_member = line.startswith(" ")
        owner = owner if is_member else name
        named[f"{owner}.{name}" if is_member else name] = line
    return named


def test_the_public_names_are_as_pinned():
    pinned, actual = by_name(PINNED.read_text().splitlines()), by_name(describe())
    assert {name: actual.get(name) for name in pinned} == pinned, __doc__


def words_in_the_docs():
    root = Path(__file__).parents[2]
    pages = [root / "README.md", *(p for p in root.glob("docs/*.md") if p.name != "architecture.md")]
    code = re.findall(r"```.*?```|`[^`]+`|::: \S+", "\n".join(page.read_text() for page in pages), re.DOTALL)
    return set(re.findall(r"\w+", " ".join(code)))


if __name__ == "__main__":
    actual, pinned, shown = by_name(describe()), by_name(PINNED.read_text().splitlines()), words_in_the_docs()
    kept = {}
    for name, line in actual.items():
        owner, _, last = name.rpartition(".")
        if (name in pinned or last in shown) and (owner in kept or not line.startswith(" ")):
            kept[name] = line
    PINNED.write_text("\n".join(kept.values()) + "\n")
