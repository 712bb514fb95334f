"""The rows of a CSV file, a TSV file or a spreadsheet, with every value as it was typed."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

from trl_search.errors import BadProblem, InputError
from trl_search.problems.names import names_a_problem, names_a_reference
from trl_search.problems.sources.text_files import file_type, open_text

Line = tuple[int, list[Any]]
"""A line's number and its cells."""

HEADER_WITHIN = 30
"""Lines in which the header is looked for."""
SEPARATORS = "\t;,|"  # In order of preference: a column's name may well hold a comma.
ADD_A_HEADER = "Add a first line that names the columns, such as `question` and `answer`."


class TextTable:
    def __init__(self, path: Path):
        csv.field_size_limit(2**31 - 1)
        self.path = path
        with open_text(path) as file:
            top = list(islice(file, HEADER_WITHIN))
        declared = re.fullmatch(r'"?sep=(.)"?[,;]*', top[0].strip("\r\n ")) if top else None
        self._skip = 1 if declared else 0
        self.separator = declared[1] if declared else self._find_separator(top)
        header = _header_in(_loose_lines(top[self._skip :], self.separator))[1]
        self._format: dict[str, Any] = {
            "delimiter": self.separator,
            "skipinitialspace": len(header) > 1 and all(name.startswith(" ") for name in header[1:]),
        }
        if self.separator == "\t" and self._quotes_are_text(len(header)):
            self._format["quoting"] = csv.QUOTE_NONE

    def __iter__(self) -> Iterator[Any]:
        return _rows(self._lines(), str(self.path))

    def _lines(self) -> Iterator[Line]:
        with open_text(self.path) as file:
            reader, start = csv.reader(islice(file, self._skip, None), strict=True, **self._format), self._skip + 1
            try:
                for cells in reader:
                    yield start, [text.replace("\r\n", "\n") for text in cells]
                    start = self._skip + reader.line_num + 1
            except csv.Error as error:
                raise self._bad_quotes(start, str(error)) from error

    def _find_separator(self, top: list[str]) -> str:
        for separator in SEPARATORS:
            header = _header_in(_loose_lines(top, separator))[1]
            if len(header) > 1 and any(names_a_problem(name) or names_a_reference(name) for name in header):
                return separator
        sniffer = csv.Sniffer()
        sniffer.preferred = list(SEPARATORS)
        lines = (line.rstrip("\r\n") for line in top if line.strip(" \t\r\n,;"))
        if (first := next(lines, "")) and not names_a_problem(first):
            with suppress(csv.Error, StopIteration):
                line = next(line for line in chain([first], lines) if re.search("[\t;,]", line))
                return sniffer.sniff(line, "\t;,").delimiter
        return "\t" if file_type(self.path) == ".tsv" else ","

    def _quotes_are_text(self, width: int) -> bool:
        """Many programs write TSV with no quoting. Read as quoted, a cell that begins with `"` swallows rows."""
        if (suspect := self._first_misquoted_line(width)) is None:
            return False
        with open_text(self.path) as file:
            lines = (line for line in islice(file, suspect - 1, None) if line.strip())
            if all(min(1, width - 1) <= line.count("\t") and line.rstrip().count("\t") < width for line in lines):
                return True
        raise self._bad_quotes(suspect, "a quote opens a cell, and the cell does not end with one")

    def _first_misquoted_line(self, width: int) -> int | None:
        try:
            for start, cells in self._lines():
                swallowed = any("\t" in text and "\n" in text for text in cells)
                lines = filter(str.strip, "\t".join(cells).split("\n"))
                if swallowed and all(0 < line.strip().count("\t") < width for line in lines):
                    return start
        except _BadQuotes as error:
            return error.line
        return None

    def _bad_quotes(self, line: int, cause: str) -> InputError:
        error = _BadQuotes(
            f"Cannot read {self.path} from line {line}: {cause}. "
            'Put that cell in quotes, and write each quote inside it twice: "a ""b"" c".'
        )
        error.line = line
        return error


class _BadQuotes(InputError):
    line: int


class Sheet:
    """The sheet that is named, or else the only one with problems."""

    separator = ""

    def __init__(self, path: Path, name: str | None):
        from python_calamine import CalamineError, CalamineWorkbook

        try:
            with CalamineWorkbook.from_path(path) as book:
                sheets = {
                    title: _cells_of(book, title, merged=file_type(path) != ".ods") for title in book.sheet_names
                }
        except (CalamineError, OSError) as error:
            raise InputError(f"Cannot read {path} as a spreadsheet: {error}.") from error
        filled = [title for title, cells in sheets.items() if cells]
        usual = [title for title in filled if any(map(names_a_problem, _header_in(enumerate(sheets[title]))[1]))]
        fitting = [name] if name else usual or filled or list(sheets)[:1]
        if len(fitting) != 1 or fitting[0] not in sheets:
            raise InputError(f"{path} has the sheets {', '.join(map(repr, filled))}. Name one in `dataset_config`.")
        self.path, self._cells = path, sheets[fitting[0]]

    def __iter__(self) -> Iterator[Any]:
        return _rows(enumerate(([*map(_as_shown, cells)] for cells in self._cells), 1), str(self.path))


def _cells_of(book: Any, title: str, merged: bool) -> list[list[Any]]:
    """A cell that is merged over several rows, such as the passage of several questions, belongs to each."""
    sheet = book.get_sheet_by_name(title, load_merged_cells=merged)
    cells = sheet.to_python(skip_empty_area=False)
    for (top, column), (bottom, _) in sheet.merged_cell_ranges if merged else ():
        for line in cells[top + 1 : bottom + 1]:
            line[column : column + 1] = cells[top][column : column + 1]
    return cells


def _as_shown(value: Any) -> Any:
    """A spreadsheet holds every number as a float, and shows 15 of its digits."""
    if isinstance(value, float):
        return int(value) if value.is_integer() else float(f"{value:.15g}")
    return value if isinstance(value, str | int) else str(value)


def _loose_lines(top: list[str], separator: str) -> Iterator[Line]:
    return enumerate(csv.reader(top, delimiter=separator), 1)


def _width(cells: list[Any]) -> int:
    return sum(bool(str(value).strip()) for value in cells)


def _header_in(lines: Iterable[Line]) -> Line:
    """Titles and notes may stand above the header. It is known by its names, or else is the first with two cells."""
    top = [(number, cells) for number, cells in islice(lines, HEADER_WITHIN) if _width(cells)]
    for number, cells in top:
        if any(map(names_a_problem, cells)) and any(map(names_a_reference, cells)):
            return number, cells
    widest = 0
    for number, cells in top:
        if _width(cells) > widest and any(names_a_problem(name) or names_a_reference(name) for name in cells):
            return number, cells
        widest = max(widest, _width(cells))
    return next((line for line in top if len(line[1]) > 1 and _width(line[1]) > 1), top[0] if top else (0, []))


def _rows(lines: Iterator[Line], source: str) -> Iterator[Any]:
    top = list(islice(lines, HEADER_WITHIN))
    start, typed = _header_in(top)
    header = [str(name) for name in typed]
    while header and not header[-1].strip():
        header.pop()
    if repeated := [name for name in header if name.strip() and header.count(name) > 1]:
        cure = "Rename one." if any(map(names_a_problem, header)) else f"Rename one. Is it a problem? {ADD_A_HEADER}"
        raise InputError(f"Line {start} of {source} is its header, with two columns named {repeated[0]!r}. {cure}")
    named = [(index, name) for index, name in enumerate(header) if name.strip()]
    empty = True
    for number, cells in chain(top, lines):
        if number <= start or cells == typed or not any(str(value).strip() for value in cells):
            continue
        empty = False
        if len(cells) > len(header) and _width(cells[len(header) :]):
            yield BadProblem(
                f"line {number} has more cells than the header, {', '.join(header)[:60]!r}; name every column, and "
                "put text with a separator in quotes"
            )
        else:
            yield {name: cells[index] for index, name in named if index < len(cells)}
    if empty and looks_like_a_row(header):
        raise InputError(f"{source} has no header: its only line is a problem. {ADD_A_HEADER}")


def looks_like_a_row(header: list[str]) -> bool:
    """Whether some of these names are sentences, formulas or numbers, and none is a usual one."""
    is_data = re.compile(r"[?？=+。]|^\s*-?[\d.,]+\s*$|\S+(?:\s+\S+){4}").search
    return any(map(is_data, header)) and not any(names_a_problem(name) or names_a_reference(name) for name in header)
