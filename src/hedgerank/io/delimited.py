"""CSV, TSV and other text tables, read block by block with every column as text."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hedgerank.core.errors import ConfigError, DataError
from hedgerank.io.csv_records import Records, split_records
from hedgerank.io.files import decode, line_blocks
from hedgerank.io.formulas import unguard
from hedgerank.io.header import STAND_IN, find_layout
from hedgerank.io.readers import Part

_LONGEST_RECORD = 1 << 24
_TOTALS = (b"total", b"totals", b"grand total", b"sum")


class DelimitedReader:
    """A text table, plain or gzipped. `head` is the text of its first lines."""

    unit = "line"

    def __init__(
        self, path: Path, head: str, *, separator: str | None, columns: Sequence[str] | None
    ) -> None:
        separator = "\t" if separator == r"\t" else separator
        if separator and set(separator) & set('"\r\n'):
            raise ConfigError(f"The separator {separator!r} cannot hold a quote or a line break.")
        layout = find_layout(head, separator, columns)
        if layout is None:
            raise DataError(f"{path} is empty. It needs a header and rows.")
        self._path, self._skip = path, layout.skip
        self.separator = layout.separator
        self._mark = (self.separator if len(self.separator.encode()) == 1 else STAND_IN).encode()
        self.columns, self.repeated = _distinct(layout.names)

    def read(self, names: list[str], rows: int) -> Iterator[Part]:
        line, rest, header, last = 1, b"", b"", (0, b"")
        for block, progress in line_blocks(self._path):
            if self._mark != self.separator.encode():
                block = block.replace(self.separator.encode(), self._mark)
            while block and line <= self._skip:
                header, _, block = block.partition(b"\n")
                line += 1
            records = split_records(rest + block, self._mark)
            if self._mark in header:  # files joined end to end repeat it
                records.blank[records.equal_to(header + b"\n")] = True
            if not records.blank.all():
                self._check_widths(records, line)
                frame, places = self._parse(records, names, line), line + records.lines[:-1]
                if records.blank.any():
                    frame, places = frame.filter(~records.blank), places[~records.blank]
                last = int(places[-1]), records[np.flatnonzero(~records.blank)[-1]]
                yield Part(frame, places, progress)
            line, rest = line + int(records.lines[-1]), records.data[records.bounds[-1] :]
            if len(rest) > _LONGEST_RECORD:
                break
        if rest:
            raise DataError(
                f"{self._path}, line {line}: a quote opens here and never closes. Close it, or "
                "copy the file again if it was cut short."
            )

        self._check_not_total(*last)

    def _check_not_total(self, line: int, record: bytes) -> None:
        cells = [cell.strip(b'" \r\n').lower() for cell in record.split(self._mark)]
        if cells[0].rstrip(b":") in _TOTALS and b"" in cells:
            raise DataError(f"{self._path}, line {line}: this is a row of totals. Remove it.")

    def _check_widths(self, records: Records, line: int) -> None:
        width = len(self.columns)
        odd: NDArray[np.intp] = np.flatnonzero((records.fields != width) & ~records.blank)
        for index, fields in zip(odd.tolist(), records.fields[odd].tolist(), strict=True):
            spare = self._mark * (fields - width)
            if spare and records[index].rstrip(b" \r\n").endswith(spare):
                continue
            remedy = (
                f"Put quotes around values that hold {self.separator!r}."
                if spare
                else "Complete the row or remove it."
            )
            if not self._skip and (records.fields[~records.blank] == fields).all():
                remedy = "Give `columns` one name for each field, or give the file a header."
            raise DataError(
                f"{self._path}, line {line + records.lines[index]}: found {fields} "
                f"field{'s' * (fields != 1)}, but {'the header' if self._skip else '`columns`'} "
                f"names {width}. {remedy}"
            )

    def _parse(self, records: Records, names: list[str], line: int) -> pl.DataFrame:
        # A header of our own fixes the width, and keeps Polars from sniffing the first bytes.
        header = self._mark.join(b"c%d" % place for place in range(len(self.columns)))
        data = b"".join((header, b"\n", memoryview(records.data)[: records.bounds[-1]]))
        wanted = set(names)
        places = [place for place, name in enumerate(self.columns) if name in wanted]
        try:
            frame = pl.read_csv(
                data,
                separator=self._mark.decode(),
                columns=places,
                infer_schema=False,
                truncate_ragged_lines=True,
            )
        except pl.exceptions.PolarsError as error:
            decode(records.data, self._path, line)
            cause = str(error).partition("\n")[0]
            raise DataError(f"{self._path}, from line {line}: not valid CSV ({cause}).") from None
        if frame.height != len(records.blank):
            raise DataError(f"{self._path}, from line {line}: not valid CSV. Check its quotes.")
        if self._mark != self.separator.encode() and b'"' in data:
            frame = frame.select(pl.all().str.replace_all(STAND_IN, self.separator, literal=True))
        if b"'" in data and re.search(rb"'\s*[=+\-@]", data):
            frame = frame.select(unguard(pl.col(name)).alias(name) for name in frame.columns)
        frame.columns = [self.columns[place] for place in places]
        return frame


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
