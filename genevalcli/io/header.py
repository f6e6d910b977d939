"""Where a table starts in delimited text, and what its columns are called."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import chain

from genevalcli.errors import InputError
from genevalcli.io.delimited import DelimitedText, trimmed


def find_header(
    text: DelimitedText, columns: Sequence[str] | None, expected: Collection[str]
) -> tuple[list[str], int]:
    """The names of the columns, and the number of lines before the first row."""
    rows = text.first_rows
    if not any(map(any, rows)):
        raise InputError(f"{text.name} is empty.")
    names = {name.casefold() for name in columns or expected}
    matches = [len(names & {cell.casefold() for cell in row}) for row in rows]
    first = first_below_titles(rows)

    if columns is None:
        if max(matches) >= max(1, min(2, len(names))):
            first = matches.index(max(matches))
        return _with_row_names(text, first), first + 1
    if max(matches) > len(columns) / 2:
        first = matches.index(max(matches))
        _refuse_other_order(text, first, columns)
        first += 1
    line = next((line for line in range(first, len(rows)) if any(rows[line])), None)
    if line is not None and not len(trimmed(rows[line])) <= len(columns) <= len(rows[line]):
        raise InputError(
            f"{text.name}, line {line + 1}: {len(trimmed(rows[line]))} values, but `columns` "
            f"gives {len(columns)} names. Name every column, in order."
        )
    return list(columns), first


def shape(cell: str) -> str:
    """What IDs of one series have in common."""
    return re.sub(r"\d+", "0", cell)


def first_below_titles(rows: list[list[str]]) -> int:
    filled = [line for line, row in enumerate(rows) if any(row)]
    widths = sorted(len(trimmed(rows[line])) for line in filled)
    usual = widths[len(widths) // 2]
    tabular = sum(len(rows[line]) > 1 for line in filled) > len(filled) / 2
    shapes = Counter[str]()
    for cell, count in Counter(chain.from_iterable(rows)).items():
        shapes[shape(cell)] += count

    def is_title(row: list[str]) -> bool:
        # A founder with empty parents fills one cell too, but its ID looks like the others.
        if row[0] and shapes[shape(row[0])] > 1:
            return False
        return row[0].startswith("# ") or len(row) < usual - 1 or sum(map(bool, row)) < 1 + tabular

    return next((line for line in filled if not is_title(rows[line])), filled[0])


def _with_row_names(text: DelimitedText, line: int) -> list[str]:
    """The header, with a place for the row names that R's write.table leaves unnamed."""
    header = text.first_rows[line]
    below = [at for at in range(line + 1, len(text.first_rows)) if any(text.first_rows[at])]
    rows = [text.first_rows[at] for at in below]
    if any(len(row) != len(header) + 1 for row in rows) or not any(row[-1] for row in rows):
        return header
    if all(re.match(r'"\d+"', text.first_lines[at]) for at in below) and (
        text.first_lines[line].startswith('"')
    ):
        return ["", *header]
    raise InputError(
        f"{text.name}, line {line + 1}: the header has {len(header)} names, but the rows have "
        f"{len(header) + 1} values, as in `{text.first_lines[below[0]][:80]}`. Row names from R, "
        "decimal commas or an unnamed last column can do that. Name every column, in the file or "
        "with `columns`."
    )


def _refuse_other_order(text: DelimitedText, line: int, columns: Sequence[str]) -> None:
    given = [name.casefold() for name in columns]
    written = [cell.casefold() for cell in text.first_rows[line]]
    if [one for one in written if one in given] != [one for one in given if one in written]:
        raise InputError(
            f"{text.name}, line {line + 1}: the header `{text.first_lines[line][:80]}` has another "
            "order than `columns`. Remove `columns`, or correct the header."
        )
