"""The `ntn` command. Each command imports what it needs when it runs, so help comes quickly."""

import sys

import typer

from ntn_core.cli import paper

app = typer.Typer(
    help="Neural tensor networks: reproduce the papers, or train on your own graph.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (paper.reproduce, paper.verify, paper.benchmark, paper.sweep, paper.figures):
    app.command()(command)


def main() -> None:
    """Run a command. A user's mistake gets its message, and no traceback."""
    try:
        app()
    except (ValueError, OSError, MemoryError) as error:
        named = isinstance(error, OSError) and error.strerror and not error.filename
        sys.exit(f"error: {error.strerror if named else error}")  # type: ignore[union-attr]
