"""The parts that every HTML view is made of. There are no scripts, and colours follow the page's text."""

from __future__ import annotations

import itertools
import json
from collections.abc import Mapping, Sequence
from typing import Any

from zarr.display.text import escaped

_MOST_ATTRIBUTES = 100
_MOST_ATTRIBUTES_OPEN = 8

_STYLE = """<style>
.zarr-view{--line:rgba(128,128,128,.35);box-sizing:border-box;width:fit-content;min-width:min(26em,100%);
max-width:100%;margin:.3em 0;padding:.7em 1em;border:1px solid var(--line);border-radius:8px;
font:13px/1.55 system-ui,sans-serif;text-align:left;overflow-wrap:anywhere}
.zarr-view .zarr-title{display:flex;flex-wrap:wrap;gap:0 .7em;align-items:baseline;margin-bottom:.5em}
.zarr-view .zarr-kind{padding:0 .6em;border-radius:1em;background:rgba(59,142,234,.25)}
.zarr-view .zarr-body{display:flex;flex-wrap:wrap;gap:.5em 2.5em;align-items:center}
.zarr-view .zarr-body>dl{flex:1 1 17em}
.zarr-view .zarr-dim{opacity:.7}
.zarr-view .zarr-section{margin-top:.5em;padding-top:.4em;border-top:1px solid var(--line)}
div.zarr-view dl{display:grid;grid-template-columns:fit-content(16em) minmax(0,1fr);gap:0 1.2em;
max-width:40em;margin:0;padding:0}
div.zarr-view dl>dt,div.zarr-view dl>dd{float:none;width:auto;margin:0;padding:0;font:inherit}
div.zarr-view dl>dt{opacity:.7}
.zarr-view summary{display:list-item;cursor:pointer}
.zarr-view .zarr-members{margin-left:.3em;padding-left:1em;border-left:1px solid var(--line)}
.zarr-view .zarr-tree{max-height:32em;overflow:auto}
.zarr-view .zarr-leaf{padding-left:1.05em}
.zarr-view .zarr-figure{max-width:20em;text-align:center}
div.zarr-view table{width:auto;margin:0;border-collapse:collapse;font:inherit;color:inherit}
div.zarr-view :is(th,td){padding:0 .5em;border:0;white-space:nowrap}
div.zarr-view pre{margin:.3em 0;overflow:auto}
.zarr-view svg{max-width:100%;height:auto;font-size:11px}
</style>"""


def card(kind: str, name: str, place: str, body: str) -> str:
    """A whole view: a title line above `body`, which is HTML."""
    title = f'<span class="zarr-kind">{kind}</span> <b>{escaped(name)}</b> {dim(place)}'
    return frame(f'<div class="zarr-title">{title}</div>{body}')


def frame(body: str) -> str:
    """`body`, which is HTML, in a border and with the styles that it needs."""
    return f'{_STYLE}<div class="zarr-view">{body}</div>'


def dim(text: object) -> str:
    """Text of less importance."""
    return f'<span class="zarr-dim">{escaped(text)}</span>'


def table(rows: Mapping[str, object]) -> str:
    """Labels beside their values."""
    cells = "".join(f"<dt>{escaped(label)}</dt><dd>{escaped(value)}</dd>" for label, value in rows.items())
    return f"<dl>{cells}</dl>"


def grid(rows: Sequence[Sequence[str]], left: int) -> str:
    """A table whose first row is its head. All but the first `left` columns are flush right."""

    def cells(row: Sequence[str], tag: str) -> str:
        sides = ["left"] * left + ["right"] * len(row)
        return "".join(
            f'<{tag} style="text-align:{side}">{escaped(cell)}</{tag}>' for cell, side in zip(row, sides)
        )

    lines = (f"<tr>{cells(row, 'td' if at else 'th')}</tr>" for at, row in enumerate(rows))
    return f"<table>{''.join(lines)}</table>"


def section(title: str, body: str, *, is_open: bool = True) -> str:
    """A part that folds."""
    return f'<details class="zarr-section"{" open" * is_open}><summary>{title}</summary>{body}</details>'


def attributes(values: Mapping[str, Any]) -> str:
    """The section for a node's attributes, if it has any."""
    if not values:
        return ""
    rows = {
        name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=repr)
        for name, value in itertools.islice(values.items(), _MOST_ATTRIBUTES)
    }
    rest = dim(f"… {len(values) - len(rows):,} more") if len(values) > len(rows) else ""
    is_open = len(values) <= _MOST_ATTRIBUTES_OPEN
    return section(f"Attributes {dim(f'{len(values):,}')}", table(rows) + rest, is_open=is_open)
