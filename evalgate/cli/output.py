"""The result goes to stdout and to files; progress, warnings and errors go to stderr."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from evalgate.errors import InconclusiveError, UsageError
from evalgate.redaction import redact
from evalgate.reports.escaping import inert

if TYPE_CHECKING:
    from evalgate.records.record import Record
    from evalgate.repo.scope import Scope
    from evalgate.repo.tree import Tree
    from evalgate.reports.document import Block
    from evalgate.reports.formats import Subject

FORMAT_OF_ENDING = {
    ".txt": "text",
    ".md": "markdown",
    ".json": "json",
    ".xml": "junit",
    ".html": "html",
}


def say(message: str) -> None:
    with contextlib.suppress(OSError):
        print(inert(redact(message)), file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(f"warning: {message}")


def fail(message: str) -> None:
    say(f"error: {message}")


def warn_of_the_log() -> None:
    """What the lower layers log becomes a warning, each one once."""
    import logging

    once = functools.cache(warn)

    class Warnings(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            once(record.getMessage())

    logging.getLogger("evalgate").handlers = [Warnings(logging.WARNING)]


def show(text: str) -> None:
    """`text` is already safe for a terminal."""
    if sys.stdout is None:
        return
    try:
        sys.stdout.buffer.write(text.encode(errors="replace"))
        sys.stdout.buffer.write(b"" if text.endswith("\n") else b"\n")
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        # A reader such as `head` has seen enough. The exit code must still be the verdict.
        settle_streams()
    except OSError as error:
        raise InconclusiveError(
            f"Cannot write to standard output: {error.strerror}. Send it somewhere else."
        ) from None


def settle_streams() -> None:
    """Drops what cannot be written. Python would try again at exit, and then exit with 120."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def wants_color() -> bool:
    terminal = sys.stdout is not None and sys.stdout.isatty()
    return terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


@dataclass(frozen=True)
class Destination:
    """`--format` and `--output`, checked before any call is paid for."""

    format: str
    files: Sequence[Path]
    formats: Sequence[str]
    verbose: bool = False

    def __post_init__(self) -> None:
        endings = [ending for ending, name in FORMAT_OF_ENDING.items() if name in self.formats]
        for file in self.files:
            if file.suffix.lower() not in endings:
                raise UsageError(
                    f"`--output {file}`: the ending gives the format. Use {', '.join(endings)}."
                )
            folder = next(parent for parent in file.absolute().parents if parent.exists())
            if not folder.is_dir() or not os.access(folder, os.W_OK):
                raise UsageError(f"`--output {file}`: cannot write in {folder}. Choose another.")

    def send(self, subject: "Subject", source: "Tree | Scope | None" = None) -> None:
        """With `source`, HTML shows every stored trial."""
        from evalgate.history.stored_runs import trials_of
        from evalgate.reports.formats import render

        def rendered(format: str, color: bool) -> str:
            trials = (lambda suite: trials_of(source, suite)) if source else None
            return render(subject, format, color=color, verbose=self.verbose, trials=trials)

        self.send_rendered(rendered)

    def send_small(self, record: "Record", blocks: Sequence["Block"]) -> None:
        """For a report that has a JSON form and a written one, and no other."""
        from evalgate.reports.formats import to_json
        from evalgate.reports.markdown import to_markdown
        from evalgate.reports.text import to_text

        for format in (self.format, *(FORMAT_OF_ENDING[f.suffix.lower()] for f in self.files)):
            if format not in ("text", "markdown", "json"):
                raise UsageError(
                    f"This report has no `{format}` format. Use text, markdown or json."
                )

        def rendered(format: str, color: bool) -> str:
            if format == "json":
                return to_json(record)
            return to_text(blocks, color, verbose=True) if format == "text" else to_markdown(blocks)

        self.send_rendered(rendered)

    def send_rendered(self, rendered: Callable[[str, bool], str]) -> None:
        """`rendered` takes a format, and whether to use colour."""
        from evalgate.files import replace_file

        try:
            show(rendered(self.format, wants_color()))
        finally:
            for file in self.files:
                text = rendered(FORMAT_OF_ENDING[file.suffix.lower()], False)
                replace_file(file, [text.encode(errors="replace")])
