"""`feedmill audit`: duplicates, leaks, label conflicts and damage."""

import functools
import json
from collections.abc import Mapping
from typing import Any

import click

from feedmill.cli.inputs import input_of
from feedmill.cli.options import open_options, reading_options
from feedmill.cli.printing import counted, print_line
from feedmill.core.dataset import Dataset, plan_of
from feedmill.core.field import listed
from feedmill.tools.audit import examine
from feedmill.tools.audit.findings import Findings, audit_of
from feedmill.tools.tolerant import Opener, OpenSplit, open_split

_EXAMPLES, _MEMBERS = 3, 3
_TITLES = {
    "duplicates": "Exact duplicates",
    "near_duplicates": "Near duplicates, with the exact ones",
    "leaks": "Leaks between splits",
    "label_conflicts": "Label conflicts",
}


def openers(
    paths: tuple[str, ...], split: str | None, options: dict[str, Any]
) -> dict[Any, Opener]:
    """An Opener for the split that is wanted, or for each."""
    data = input_of(paths, options)

    def open_named(name: str | None, **more: Any) -> Dataset:
        return (input_of(paths, options | more) if more else data).open(name)

    return {name: functools.partial(open_named, name) for name in data.splits(split)}


@click.command("audit")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option(
    "--column",
    metavar="NAME",
    multiple=True,
    help="What is compared; may be repeated. By default the images, or else all but the label.",
)
@click.option("--json", "as_json", is_flag=True, help="Print every finding, as JSON.")
@reading_options
def command(
    paths: tuple[str, ...],
    column: tuple[str, ...],
    as_json: bool,
    split: str | None,
    **options: Any,
) -> None:
    """Find duplicates, leaks, label conflicts and damaged rows.

    \b
    Example:
      feedmill audit photos/
    """
    wanted = openers(paths, split, open_options(**options))
    splits = {name: open_split(opener) for name, opener in wanted.items()}
    findings = examine(splits, column or None)
    if as_json:
        print(json.dumps(audit_of(findings).as_dict()))
    else:
        _summarise(findings, splits)


def _summarise(found: Findings, splits: Mapping[str | None, OpenSplit]) -> None:
    def place(member: dict[str, Any]) -> str:
        split, row = member["split"], member["row"]
        path, record = plan_of(splits[split].dataset).source.origin(row)
        file = f" ({path})" if path and record is None else ""
        return f"{split or 'row'} {row}{file}"

    def print_some(rows: Any) -> None:
        more = f" and {len(rows) - _MEMBERS:,} more" * (len(rows) > _MEMBERS)
        print_line("  " + ", ".join(map(place, found.places(rows[:_MEMBERS]))) + more)

    sizes = ", ".join(f"{split.name} {split.rows:,}" for split in found.splits if split.name)
    rows = counted(int(found.starts[-1]), "row") + f" ({sizes})" * bool(sizes)
    print_line(f"{rows}, compared by {listed(found.columns, 8)}")
    for kind, title in _TITLES.items():
        groups = found.groups[kind]
        if kind == "near_duplicates" and not found.are_images:
            continue
        extent = f"{counted(len(groups), 'group')} of {counted(len(groups.values), 'row')} in all"
        print_line(f"{title}: {extent if len(groups) else 'none'}")
        for group in groups[:_EXAMPLES]:
            print_some(group)
    damaged = found.damaged()
    print_line(f"Damaged rows: {f'{len(damaged):,}' if damaged else 'none'}")
    for entry in damaged[:_EXAMPLES]:
        where = "" if entry["row"] is None else f"{entry['split'] or 'row'} {entry['row']}: "
        print_line(f"  {where}{entry['error']}")
    if len(found.blank):
        print_line(f"Blank images: {len(found.blank):,}")
        print_some(found.blank)
    for note in found.notes():
        print_line(note)
    if dropped := int((~found.kept()).sum()):
        print_line()
        print_line(f"fm.audit(...).keep(split) leaves out {counted(dropped, 'row')} in all.")
