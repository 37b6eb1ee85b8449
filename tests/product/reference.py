"""Writes docs/commands.md from the help text: `make docs`."""

from pathlib import Path

import click

from evalgate.cli.main import evalgate

PAGE = Path(__file__).parents[2] / "docs" / "commands.md"


def sections(command, name, parent=None):
    context = click.Context(
        command, parent, name, terminal_width=96, max_content_width=96, **command.context_settings
    )
    yield f"## {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
    for child in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from sections(command.get_command(context, child), child, context)


def reference():
    intro = "# Commands\n\nWritten from the help text by `make docs`.\n"
    return "\n".join([intro, *sections(evalgate, "evalgate")])


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
