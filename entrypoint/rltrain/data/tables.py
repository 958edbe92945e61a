"""Find the table in a text file or a workbook: its header, its separator and its rows."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from rltrain.data import DataError
from rltrain.data.records import ANSWERS, QUESTIONS, Account, Record, is_filled, plain_name, plain_names

Cells = Sequence[Any]

_SEPARATORS = ",;\t|"
_ROWS_ABOVE_A_HEADER = 100
_LARGEST_CELL = 16 * 1024 * 1024
_VALUES_REMEMBERED = 1000
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)
_QUOTE_IT = 'Put quotes around the whole cell, and write a quote inside it as "".'


def from_text(lines: Iterator[str], label: str, account: Account) -> Iterator[Record]:
    csv.field_size_limit(_LARGEST_CELL)
    top = list(itertools.islice(lines, _ROWS_ABOVE_A_HEADER))
    guesses = {(at, each): _cells(line, each) for at, line in enumerate(top) for each in _SEPARATORS}
    if not (header := max(guesses, key=lambda guess: _likeness(guesses[guess], guess[0]), default=None)):
        return
    at, separator = header
    for number, line in enumerate(top[:at], 1):
        if re.search(r"\w", line) and not line.startswith("sep="):  # Excel's hint
            account.note("Text above the header is left out", f"{label} line {number}")
    yield from _records(
        _rows(itertools.chain(top[at:], lines), at, separator, label), label, "line", account, separator
    )


def from_workbook(book: Any, label: str, account: Account) -> Iterator[Record]:
    tops = {sheet.title: list(itertools.islice(_values(sheet), _ROWS_ABOVE_A_HEADER)) for sheet in book.worksheets}
    guesses = {(title, at): cells for title, top in tops.items() for at, cells in enumerate(top)}
    if not (header := max(guesses, key=lambda guess: _likeness(guesses[guess], 0)[:4], default=None)):
        return
    title, at = header
    for (other, number), cells in guesses.items():
        if any(map(is_filled, cells)) and (other != title or number < at):
            what = "Text above the header" if other == title else f"The sheet {other!r}"
            account.note(f"{what} is left out", f"{label} row {number + 1}")
    yield from _records(itertools.islice(enumerate(_values(book[title]), 1), at, None), label, "row", account)


def _values(sheet: Any) -> Iterator[Cells]:
    """As Excel shows them: to 15 digits, and a percentage as one."""
    from openpyxl.utils.escape import unescape

    def shown(cell: Any) -> Any:
        if type(cell.value) in (int, float) and cell.number_format.endswith("%"):
            return f"{100 * cell.value:.15g}%"
        if isinstance(cell.value, str):
            return unescape(cell.value)
        return float(f"{cell.value:.15g}") if isinstance(cell.value, float) else cell.value

    sheet.reset_dimensions()  # other programs than Excel state them wrongly
    return ([shown(cell) for cell in row] for row in sheet.iter_rows())


def _cells(line: str, separator: str) -> Cells:
    with suppress(csv.Error):
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return []


def _likeness(cells: Cells, at: int) -> tuple[int, ...]:
    """To a header. That is the first row with a known name and several cells, which a title does not have."""
    names = {plain_name(cell) for cell in cells if is_filled(cell)}
    known = bool(names.intersection((*QUESTIONS, "input", "text"))) + bool(names.intersection(ANSWERS))
    return known > 0 and len(names) > 1, known > 0, len(names) > 1 or known > 0, bool(names), -at, known, len(names)


def _rows(lines: Iterable[str], above: int, separator: str, label: str) -> Iterator[tuple[int, Cells]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line, last_cells = above + 1, set[str]()
    try:
        for cells in reader:
            if above + reader.line_num > line and _is_several_rows(cells, separator, last_cells):
                raise DataError(f"A stray quote joins {label} lines {line} to {above + reader.line_num}.", _QUOTE_IT)
            last_cells.update(cells[-1:] if len(last_cells) < _VALUES_REMEMBERED else ())
            yield line, cells
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"{label} has a stray quote, in the row that begins at line {line}.", _QUOTE_IT) from error


def _is_several_rows(cells: Cells, separator: str, last_cells: set[str]) -> bool:
    """Whether each of its lines would be a whole row, were it not for the quotes."""
    rows = [line.split(separator) for line in re.split(r"\r\n|\r|\n", separator.join(cells)) if line]
    if len(cells) < 2 or len(rows) < 2 or any(len(row) != len(cells) for row in rows):
        return False
    ends = [row[-1] for row in rows]
    is_like_a_column = all(re.fullmatch(r"-?[\d.]+", end) or end in last_cells or end == ends[-1] for end in ends)
    splits_a_number = len(rows) == 2 and re.search(r"[0-9],[0-9]{3}$", separator.join(rows[0]))
    return separator == "\t" or (is_like_a_column and not splits_a_number)


def _records(
    rows: Iterator[tuple[int, Cells]], label: str, unit: str, account: Account, separator: str = ""
) -> Iterator[Record]:
    number, header = next(rows)
    names = [str(cell).strip("\ufeff \t") if is_filled(cell) else f"column {at}" for at, cell in enumerate(header, 1)]
    try:
        plain_names(tuple(names))
    except ValueError as twins:
        raise DataError(f"{label} {unit} {number} has {twins}.", "Remove or rename one.") from None
    repeated = [plain_name(cell) for cell in header if is_filled(cell)]
    while separator and names and not is_filled(header[len(names) - 1]):  # a spreadsheet pads every row alike
        names.pop()
    for number, cells in rows:
        where, filled = f"{label} {unit} {number}", [cell for cell in cells if is_filled(cell)]
        if len(cells) > len(names) and any(map(is_filled, cells[len(names) :])):
            fix = f"Put quotes around text with a {separator!r}." if separator else "Give that column a name."
            raise DataError(f"{where} has more cells than the header.", fix)
        if filled and plain_name(filled[0]) == repeated[0] and list(map(plain_name, filled)) == repeated:
            account.note("A repeated header is left out", where)
        elif len(filled) > 1 and _TOTAL.fullmatch(str(filled[0])) and re.fullmatch(r"[-\d.,]+", str(filled[-1])):
            account.note("A row of totals is left out", where)
        elif filled:
            yield Record(where, dict(zip(names, cells, strict=False)), separator)
