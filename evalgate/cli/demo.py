from pathlib import Path

import click

from evalgate.cli import options
from evalgate.cli.output import Destination, say
from evalgate.errors import UsageError


@click.command("demo")
@click.option(
    "--keep",
    metavar="FOLDER",
    type=click.Path(file_okay=False, path_type=Path),
    help="Build the repository here and leave it, to try other commands in.",
)
@options.reporting()
def command(keep: Path | None, destination: Destination) -> None:
    """See a regression caught, offline, in a temporary repository."""
    import tempfile

    from evalgate.commands.demo import demo

    with tempfile.TemporaryDirectory(prefix="evalgate-demo-") as scratch:
        folder = (keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise UsageError(f"{keep} is not empty. Name a new folder.")
        result, tree = demo(folder, say)
        destination.send(result, tree)
    say(f"\nThat check exited {result.exit_code}. For your own repository, run `evalgate init`.")
