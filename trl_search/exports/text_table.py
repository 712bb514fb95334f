"""Tables for a terminal."""

from collections.abc import Sequence
from itertools import zip_longest


def text_table(rows: Sequence[Sequence[str]]) -> str:
    """The first column is flush left, and the others flush right. A row may lack its last cells."""
    widths = [max(map(len, column)) for column in zip_longest(*rows, fillvalue="")]
    return "\n".join(
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:], strict=False)]).rstrip()
        for name, *cells in rows
    )
