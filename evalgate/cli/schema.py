import click

from evalgate.cli.output import show


@click.command("schema")
def command() -> None:
    """Print the JSON Schema of evalgate.toml, for editors."""
    import json

    from evalgate.config.schema import json_schema

    show(json.dumps(json_schema(), indent=2))
