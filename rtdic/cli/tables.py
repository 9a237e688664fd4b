"""Prints tables in the terminal."""

from collections.abc import Sequence

from rich.console import Console
from rich.table import Column, Table

_PIPE_WIDTH = 10_000  # characters; large enough that rows are not wrapped in a pipe or a file


def _format_cell(cell: object) -> str:
    """Return `cell` as text, with control characters escaped so that the terminal does not execute them."""
    text = str(cell)
    return text if text.isprintable() else repr(text)


def print_table(rows: Sequence[Sequence[object]], *column_names: str) -> None:
    """Print `rows` to stdout. Markup and emoji codes in the cells are not interpreted."""
    console = Console(markup=False, highlight=False, emoji=False)
    table = Table(*(Column(name, overflow="fold") for name in column_names), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(_format_cell, row))
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    console.print(table)
