"""`feedmill inspect`: what is in a file, a folder or a named dataset."""

import json
from typing import Any

import click

from feedmill.cli.inputs import Input, input_of
from feedmill.cli.options import open_options, reading_options
from feedmill.cli.printing import counted, print_line, print_table
from feedmill.formats.registry import format_named
from feedmill.tools.anatomy import Anatomy, explain
from feedmill.tools.preview import shape_text
from feedmill.tools.summary import summarise, total_of

_MOST_COLUMNS, _MOST_CLASSES, _MOST_FILES = 200, 100, 10
_HEX_BYTES = 8


@click.command("inspect")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--json", "wants_json", is_flag=True, help="Print JSON.")
@click.option("--bytes", "wants_bytes", is_flag=True, help="Explain the first bytes instead.")
@reading_options
def command(
    paths: tuple[str, ...], wants_json: bool, wants_bytes: bool, split: str | None, **options: Any
) -> None:
    """Tell the format, splits, records, columns and classes.

    PATH is a file, folder, archive or pattern, or a dataset's name.

    \b
    Examples:
      feedmill inspect mnist
      feedmill inspect train-labels-idx1-ubyte.gz --bytes
    """
    data = input_of(paths, open_options(**options))
    if wants_bytes:
        _explain(data, split, wants_json)
        return
    summaries = {
        name: summarise(data.open(name), data.files(name), format_named(data.format))
        | {"python": data.python_lines(name)}
        for name in data.splits(split)
    }
    whole = {"path": data.label, "format": data.format, **total_of(summaries)}
    passed_over = [file.path for file in data.passed_over()]
    whole |= {"decisions": data.decisions.reasons, "passed_over": passed_over}
    if wants_json:
        print(json.dumps(whole, indent=2))
        return
    print_line(data.label)
    facts = [["format", data.format]]
    # "none" would mislead where the parts inside a file may be compressed.
    if whole["files"] and (
        whole["compression"] or not format_named(data.format).inner_compressions
    ):
        facts.append(["compression", whole["compression"] or "none"])
    if "splits" in whole:
        facts.append(["splits", ", ".join(whole["splits"])])
    facts += [["size", _records(whole)], *map(list, whole["decisions"].items())]
    for number, path in enumerate(passed_over[:_MOST_FILES]):
        facts.append(["" if number else "passed over", path])
    print_table(facts, indent=2)
    _print_left_out(len(passed_over) - _MOST_FILES)
    for name, summary in summaries.items():
        print_line()
        if name is not None:
            print_line(f"{name}: {_records(summary)}")
        _print_columns(summary)
    print_line()
    print_line("In Python:")
    for line in next(iter(summaries.values()))["python"]:
        print_line(f"  {line}")


def _records(summary: dict[str, Any]) -> str:
    files = f" in {counted(summary['files'], 'file')}" if summary["files"] else ""
    text = counted(summary["records"], "record") + files
    return f"about {text}, estimated from a sample" if summary["records_estimated"] else text


def _print_columns(summary: dict[str, Any]) -> None:
    columns = list(summary["columns"].items())
    rows = [["column", "type", "shape", "missing", ""]]
    for name, column in columns[:_MOST_COLUMNS]:
        notes = [f"stored as {column['encoding']}"] if "encoding" in column else []
        if "lengths" in column:
            notes.append("length " + " to ".join(f"{n:,}" for n in sorted({*column["lengths"]})))
        shape = shape_text(column["shape"]) or "scalar"
        rows.append([name, column["dtype"], shape, f"{column['missing']:,}", ", ".join(notes)])
    print_table(rows, right=[3], indent=2)
    _print_left_out(len(columns) - _MOST_COLUMNS)
    for name, column in columns[:_MOST_COLUMNS]:
        if counts := column.get("counts"):
            print_line()
            rows = [[name, "count", "name" * ("classes" in column)]]
            for entry in counts[:_MOST_CLASSES]:
                rows.append([f"{entry['label']!s:.60}", f"{entry['count']:,}", entry["name"] or ""])
            print_table(rows, right=[0, 1], indent=2)
            _print_left_out(len(counts) - _MOST_CLASSES)
    if sampled := summary["sampled_rows"]:
        print_line(f"  Missing values, lengths and counts come from a sample of {sampled:,} rows.")


def _print_left_out(count: int) -> None:
    if count > 0:
        print_line(f"  ... and {count:,} more, which --json lists")


def _explain(data: Input, split: str | None, wants_json: bool) -> None:
    format, files = data.raw_files(split)
    # Two files may be images and their labels; more are shards, which are all alike.
    anatomies = [explain(file, format) for file in (files if len(files) == 2 else files[:1])]
    if wants_json:
        files_json = [anatomy.as_json() for anatomy in anatomies]
        print(json.dumps({"format": format, "files": files_json}, indent=2))
        return
    for number, anatomy in enumerate(anatomies):
        if number:
            print_line()
        _print_anatomy(anatomy)


def _print_anatomy(anatomy: Anatomy) -> None:
    unpacked = f" (unpacked from {anatomy.compression})" if anatomy.compression else ""
    print_line(anatomy.path + unpacked)
    rows = [["offset", "bytes", "meaning"]]
    for part in anatomy.parts:
        shown = part.start if part.size == len(part.start) else part.start[:_HEX_BYTES]
        digits = shown.hex(" ") + " ..." * (part.size > len(shown))
        rows.append([str(part.offset), digits, "  " * part.depth + part.meaning])
    print_table(rows, right=[0], indent=2)
    if anatomy.remark:
        print_line(f"  {anatomy.remark}")
