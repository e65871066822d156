"""Text that is safe to show. Names and attributes come from files that anyone may have written."""

from __future__ import annotations

from collections.abc import Sequence

_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&#39;"})


def printable(value: object) -> str:
    """`str(value)` on one line, with whatever could steer a terminal spelled as an escape."""
    text = str(value)
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def escaped(value: object, most: int = 300) -> str:
    """At most `most` characters of `str(value)`, as HTML."""
    text = str(value)
    return printable(text if len(text) <= most else f"{text[:most]}…").translate(_ENTITIES)


def scaled(nbytes: int) -> tuple[float, str]:
    """A size as a number and its binary prefix, such as (1.5, "K")."""
    power = min(max(nbytes.bit_length() - 1, 0) // 10, 5)
    # The shape in a metadata file can be too large for a float.
    return min(nbytes, 1 << 1000) / (1 << 10 * power), " KMGTP"[power].strip()


def size(nbytes: int) -> str:
    """A size such as "1.5 KiB"."""
    number, prefix = scaled(nbytes)
    return f"{number:,.1f} {prefix}iB" if prefix else f"{nbytes} B"


def counted(count: int, noun: str) -> str:
    """A count such as "1 chunk" or "1,024 chunks"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def aligned(rows: Sequence[Sequence[str]], left: int) -> list[str]:
    """The lines of a table. The first `left` columns are flush left, and the others flush right."""
    cells = [[*map(printable, row)] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return [
        "  ".join(
            cell.ljust(n) if at < left else cell.rjust(n) for at, (cell, n) in enumerate(zip(row, widths))
        ).rstrip()
        for row in cells
    ]
