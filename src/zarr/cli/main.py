"""The entry point: from arguments to an exit status, with any error as one line."""

from __future__ import annotations

import io
import os
import sys
import warnings
from collections.abc import Sequence

from zarr.cli.arguments import UsageError, parse_arguments
from zarr.display.text import printable

FAILED = 2
INTERRUPTED = 130
_PIPE_CLOSED = 141


def _complain(kind: str, message: object) -> None:
    print(f"zarr: {kind}: {printable(message)}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The status is 0; 1 if `verify` finds damage; 2 for an error; 130 after Ctrl-C."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments = parse_arguments(sys.argv[1:] if argv is None else argv)
    except UsageError as error:
        _complain("error", error)
        return FAILED
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _complain("warning", message)
            status: int = arguments.run(arguments) or 0
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        _complain("interrupted", "repeat the command to finish it")
        return INTERRUPTED
    except BrokenPipeError:
        # Otherwise Python would try to flush the rest, and fail again, on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except Exception as error:
        if arguments.traceback:
            raise
        _complain("error", " ".join([str(error) or repr(error), *getattr(error, "__notes__", ())]))
        return FAILED
