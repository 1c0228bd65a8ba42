"""CSV, TSV and other text tables, parsed by Arrow with every column as text."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hedgerank.core.errors import DataError
from hedgerank.io.formulas import unguard
from hedgerank.io.header import STAND_IN, find_layout
from hedgerank.io.limits import MAX_LINE_BYTES
from hedgerank.io.lines import LineBlock, line_blocks
from hedgerank.io.options import ReadOptions
from hedgerank.io.quoting import split_records, with_standard_quotes
from hedgerank.io.readers import EmptyFileError, Part, Reader

_TOTALS = (b"total", b"totals", b"grand total", b"sum")


class DelimitedReader(Reader):
    """A text table. `head` is the text of its first lines.

    Arrow is handed one block of lines at a time, because its streaming reader does not say which
    line a row came from. Only a block that is more than one row to a line is looked at row by row.
    """

    unit = "line"
    separator: str

    def __init__(self, path: Path, head: str, options: ReadOptions) -> None:
        separator = "\t" if options.separator == r"\t" else options.separator
        layout = find_layout(head, separator, options.columns)
        if layout is None and re.search(r"\w", head):
            raise DataError(
                f"{path}: its first row has a field of over 128 KB, or a quote that never closes."
            )
        if layout is None:
            raise EmptyFileError(f"{path} is empty. It needs a header and rows.")
        self._path, self._encoding, self._skip = path, options.encoding, layout.skip
        self.separator = layout.separator
        self._mark = (self.separator if len(self.separator.encode()) == 1 else STAND_IN).encode()
        self._filler = b' \t\n"' + self._mark  # all that a blank row holds
        self._columns, self.repeated = _distinct(layout.names)
        self.schema: Mapping[str, pl.DataType] = dict.fromkeys(self._columns, pl.String())
        # Files that were joined end to end repeat the header.
        header = self._marked(head.split("\n")[self._skip - 1].encode()) if self._skip else b""
        self._header = header + b"\n" if self._mark in header else None

    def read(self, names: list[str], rows: int) -> Iterator[Part]:
        last = None
        for block in self._blocks():
            if block.data:
                part = self._one_row_a_line(block, names) or self._row_by_row(block, names)
                if len(part.places):
                    last = block, int(part.places[-1])
                    yield part
        if last:
            self._check_not_total(*last)

    def _marked(self, data: bytes) -> bytes:
        """The data with a separator of one byte, as Arrow needs it."""
        separator = self.separator.encode()
        return data if separator == self._mark else data.replace(separator, self._mark)

    def _blocks(self) -> Iterator[LineBlock]:
        """The lines below the header, with standard quotes, in blocks that end where a row does."""
        held = b""  # the lines of a row whose quoted field goes on in the next block
        for data, first, lines, progress in line_blocks(self._path, self._encoding):
            if (skip := min(self._skip + 1 - first, lines)) > 0:
                data, first, lines = data.split(b"\n", skip)[-1], first + skip, lines - skip
            carried = held.count(b"\n")
            data, first, lines = held + self._marked(data), first - carried, lines + carried
            held = b""
            if b'"' in data:
                standard, end = with_standard_quotes(data, self._mark)
                if open_lines := standard.count(b"\n", end):
                    held = b"\n".join(data.rsplit(b"\n", open_lines + 1)[-open_lines - 1 :])
                data, lines = standard[:end], lines - open_lines
            yield LineBlock(data, first, lines, progress)
            if len(held) > MAX_LINE_BYTES:
                break
        if held:
            raise DataError(
                f"{self._path}, line {first + lines}: a quote opens here and does not close within "
                f"the file or the limit of {MAX_LINE_BYTES >> 20} MB. Close it, or copy the file "
                "again if it was cut short."
            )

    def _one_row_a_line(self, block: LineBlock, names: list[str]) -> Part | None:
        """The rows of the block, if each line is one row of data with the right width."""
        try:
            frame = self._parse(block.data, names)
        except ValueError:  # Arrow met a row of another width
            return None
        if frame.height != block.lines or self._may_hold_no_data(frame):
            return None
        return Part(frame, block.first_line + np.arange(block.lines), block.progress)

    def _may_hold_no_data(self, frame: pl.DataFrame) -> bool:
        """Whether some row might be blank, or the header again."""
        suspect = pl.repeat(True, frame.height, eager=True)
        for column in frame:
            blank = column < "!"  # empty, or starting with white space
            named = column == self.repeated.get(column.name, column.name)
            suspect &= (blank | named).fill_null(True)
            if not suspect.any():
                return False
        return True

    def _row_by_row(self, block: LineBlock, names: list[str]) -> Part:
        """The rows of the block, less blank ones, repeated headers and spare empty fields."""
        records, places, line = [], [], block.first_line
        for record in split_records(block.data):
            if record.strip(self._filler) and record != self._header:
                records.append(record)
                places.append(line)
            line += record.count(b"\n")
        widths: dict[int, int] = {}  # of the records whose width is not the header's

        def note_width(row: Any) -> str:
            widths[row.number - 1] = row.actual_columns
            return "skip"

        frame = self._parse(b"".join(records), names, note_width) if records else pl.DataFrame()
        for index, width in widths.items():
            record, spare = records[index].rstrip(b" \n"), self._mark * (width - len(self._columns))
            if not spare or not record.endswith(spare):
                everywhere = Counter(widths.values())[width] == len(records)
                raise self._wrong_width(places[index], width, everywhere=everywhere)
            records[index] = record.removesuffix(spare) + b"\n"
        if widths:
            frame = self._parse(b"".join(records), names)
        return Part(frame, np.array(places, np.int64), block.progress)

    def _parse(
        self, data: bytes, names: list[str], on_wrong_width: Callable[[Any], str] | None = None
    ) -> pl.DataFrame:
        import pyarrow as pa
        from pyarrow import csv

        # The data is one block to Arrow, so quoted newlines need no search for a place to cut it.
        table = csv.read_csv(
            pa.py_buffer(data),
            csv.ReadOptions(
                column_names=self._columns, block_size=len(data) + 1, use_threads=False
            ),
            csv.ParseOptions(
                delimiter=self._mark.decode(),
                quote_char='"' if b'"' in data else False,
                invalid_row_handler=on_wrong_width,
            ),
            csv.ConvertOptions(
                include_columns=names,
                column_types=dict.fromkeys(names, pa.large_string()),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
                check_utf8=False,  # the block has been decoded once already
            ),
        )
        frame = pl.DataFrame(table)
        if self._mark != self.separator.encode() and b'"' in data:
            frame = frame.select(pl.all().str.replace_all(STAND_IN, self.separator, literal=True))
        if b"'" in data and re.search(rb"'\s*[=+\-@]", data):
            frame = frame.select(unguard(pl.nth(i)).alias(name) for i, name in enumerate(names))
        return frame

    def _wrong_width(self, line: int, width: int, *, everywhere: bool) -> DataError:
        if everywhere and not self._skip:
            remedy = "Give `columns` one name for each field, or give the file a header."
        elif width > len(self._columns):
            remedy = (
                f"Put quotes around values that hold {self.separator!r}, and write a quote inside "
                "them twice."
            )
        else:
            remedy = "Complete the row or remove it."
        return DataError(
            f"{self._path}, line {line}: found {width} field{'s' * (width != 1)}, but "
            f"{'the header' if self._skip else '`columns`'} names {len(self._columns)}. {remedy}"
        )

    def _check_not_total(self, block: LineBlock, line: int) -> None:
        below = block.first_line + block.lines - line
        record = block.data.rsplit(b"\n", below + 1)[-below - 1]
        cells = [cell.strip(b'" ').lower() for cell in record.split(self._mark)]
        if cells[0].rstrip(b":") in _TOTALS and b"" in cells:
            raise DataError(f"{self._path}, line {line}: this is a row of totals. Remove it.")


def _distinct(names: list[str]) -> tuple[list[str], dict[str, str]]:
    """Unique names, where a second "a" becomes "a_2"; and for each repeated name, that twin."""
    counts, taken = Counter[str](), set(names)
    distinct, twins = [], {}
    for name in names:
        counts[name] += 1
        new = name
        if counts[name] > 1:
            new = f"{name}_{counts[name]}"
            while new in taken:
                new += "_"
            taken.add(new)
            twins[new] = name
        distinct.append(new)
    return distinct, twins
