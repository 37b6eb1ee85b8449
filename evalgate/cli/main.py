"""The `evalgate` command. Errors become exit codes here and nowhere else."""

import contextlib
import gc
import shlex
import signal
import sys
from importlib import import_module
from typing import NoReturn

import click

from evalgate import redaction
from evalgate.cli.output import fail, say, settle_streams, warn_of_the_log
from evalgate.errors import InconclusiveError, UsageError

# Each heading of `--help`, with its commands. Those of the first are all that a team must know.
_SECTIONS = {
    "Everyday commands": ("init", "check", "accept", "baseline", "show"),
    "Setting up": ("demo", "doctor", "hook", "comment", "schema", "completion"),
    "Cases and outputs": ("cases", "run", "compare", "grade", "add", "calibrate"),
    "Past runs": ("diff", "history", "bisect", "sync", "prune"),
}
COMMANDS = tuple(name for names in _SECTIONS.values() for name in names)
_MODULES = ("setting_up", "gating", "stored_runs", "grading")
_RESUMABLE = ("run", "baseline", "check", "compare")


class _SectionedGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Building every command's flags slows start-up, so this stops at the one wanted."""
        for module in _MODULES:
            if cmd_name in self.commands:
                break
            for name, command in vars(import_module(f"evalgate.cli.{module}")).items():
                if name.endswith("_command"):
                    self.add_command(command)
        return self.commands.get(cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for heading, names in _SECTIONS.items():
            commands = filter(None, (self.get_command(ctx, name) for name in names))
            helps = (command.get_short_help_str(formatter.width) for command in commands)
            with formatter.section(heading):
                formatter.write_dl([(n.ljust(width), h) for n, h in zip(names, helps, strict=True)])


@click.group(cls=_SectionedGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="evalgate-diff", prog_name="evalgate")
def evalgate() -> None:
    """A CI gate for LLM applications: it fails only when a stable case regresses.

    \b
    Exit codes:
      0  no stable case regressed     3    inconclusive: not measured
      1  regressed or blocked         4    a bug in evalgate
      2  bad usage or input           130  interrupted
    """
    warn_of_the_log()


def main() -> NoReturn:
    # Imports and trials make many objects and few cycles, so collecting often is wasted time.
    gc.set_threshold(100_000)
    redaction.hide_environment()
    for stop in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop) != signal.SIG_IGN:
            signal.signal(stop, signal.default_int_handler)
    code = _exit_code(sys.argv[1:])
    settle_streams()
    gc.freeze()
    sys.exit(code)


def _exit_code(arguments: list[str]) -> int:
    try:
        return int(evalgate.main(arguments, "evalgate", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        return 2
    except UsageError as error:
        fail(str(error))
        return 2
    except InconclusiveError as error:
        fail(str(error))
        return 3
    except (click.Abort, KeyboardInterrupt):
        say(_interrupted(arguments))
        return 130
    except OSError as error:
        fail(f"{error}. Check that path, its permissions and the disk's free space.")
        return 3
    except Exception:
        import traceback

        with contextlib.suppress(Exception):
            say(traceback.format_exc())
        fail("This is a bug in evalgate. Please report it with the lines above.")
        return 4


def _interrupted(arguments: list[str]) -> str:
    if not arguments or arguments[0] not in _RESUMABLE:
        return "Interrupted."
    again = shlex.join(
        ["evalgate", *(word for word in arguments if word != "--resume"), "--resume"]
    )
    return (
        f"Interrupted. Finished trials are stored; to make only the missing calls, run:\n  {again}"
    )
