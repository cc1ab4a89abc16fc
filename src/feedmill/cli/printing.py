"""Writing text and tables in which the user's data cannot steer a terminal."""

from collections.abc import Collection, Sequence

from rich.cells import cell_len

from feedmill.storage.progress import printable


def print_line(line: str = "") -> None:
    print(printable(line))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def table_lines(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> list[str]:
    """The rows in aligned columns; those numbered in `right` align right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def padded(column: int, cell: str) -> str:
        padding = " " * (widths[column] - cell_len(cell))
        return padding + cell if column in right else cell + padding

    return ["  ".join(map(padded, range(len(row)), row)).rstrip() for row in cells]


def print_table(
    rows: Sequence[Sequence[str]], right: Collection[int] = (), indent: int = 0
) -> None:
    for line in table_lines(rows, right):
        print_line(" " * indent + line)
