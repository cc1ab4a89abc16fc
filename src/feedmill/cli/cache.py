"""`feedmill cache`: where the cache is, how large, and emptying it."""

from collections import Counter

import click

from feedmill.catalog import inventory
from feedmill.cli.printing import counted, print_line, print_table
from feedmill.storage import cache


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"


@click.group(invoke_without_command=True)
@click.pass_context
def command(context: click.Context) -> None:
    """Show where the cache is and how large, or clear it.

    \b
    Example:
      feedmill cache clear
    """
    if context.invoked_subcommand is not None:
        return
    sizes: Counter[str] = Counter()
    for file in inventory.cached_files():
        sizes[file.owner or "indexes and unpacked copies"] += file.size
    print_line(cache.root())
    rows = [[owner, _megabytes(size)] for owner, size in sorted(sizes.items()) if size]
    print_table([*rows, ["total", _megabytes(sizes.total())]], right=(1,), indent=2)


@command.command()
def clear() -> None:
    """Remove what feedmill put in the cache, and nothing else."""
    removed = inventory.clear()
    size = _megabytes(sum(file.size for file in removed))
    print_line(f"Removed {counted(len(removed), 'file')} ({size}) from {cache.root()}")
