import click
from click.shell_completion import get_completion_class

from evalgate.cli.output import show


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print a shell's completion script.

    \b
    bash, zsh:  eval "$(evalgate completion bash)"
    fish:       evalgate completion fish | source
    """
    completion = get_completion_class(shell)
    assert completion
    show(completion(context.find_root().command, {}, "evalgate", "_EVALGATE_COMPLETE").source())
