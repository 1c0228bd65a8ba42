"""Where the records of a block of CSV begin and end, and how many fields each has.

Polars pads short rows, cannot see long ones in columns that it skips, and does not report lines.
This pass over bitmaps of the separators and quotes does all three at a fraction of its cost.
"""

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Positions = NDArray[np.int64]
_QUOTE, _NEWLINE, _RETURN, _SPACE = b'"\n\r '


@dataclass(frozen=True)
class Records:
    """The whole records of `data`. What follows the last one lies inside an open quote."""

    data: bytes
    bounds: Positions  # record i is data[bounds[i] : bounds[i + 1]]
    lines: Positions  # the lines of the block above each bound
    fields: Positions
    blank: NDArray[np.bool_]

    def __getitem__(self, index: int) -> bytes:
        return self.data[self.bounds[index] : self.bounds[index + 1]]

    def equal_to(self, record: bytes) -> Positions:
        """The indices of the records that consist of these bytes."""
        codes = np.frombuffer(self.data, np.uint8)
        indices = np.flatnonzero(np.diff(self.bounds) == len(record))
        for offset, code in enumerate(record):
            if not len(indices):
                break
            indices = indices[codes[self.bounds[indices] + offset] == code]
        return indices


def split_records(data: bytes, separator: bytes) -> Records:
    """Measure a block that starts a record and ends in a newline."""
    codes = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(codes == _QUOTE) if b'"' in data else np.empty(0, np.int64)
    if len(quotes) and not _well_quoted(codes, quotes, separator[0]):
        data = _requote(data, separator)
        codes = np.frombuffer(data, np.uint8)
        quotes = np.flatnonzero(codes == _QUOTE)
    bounds = np.concatenate(([0], np.flatnonzero(codes == _NEWLINE) + 1))
    lines = np.arange(len(bounds))
    is_separator = codes == separator[0]
    separators = _Tally(is_separator)
    before = separators.before(bounds)
    if len(quotes):
        opened = np.searchsorted(quotes, bounds)
        lines = np.flatnonzero(opened % 2 == 0)
        at_quotes = separators.before(quotes[: len(quotes) // 2 * 2])
        quoted = np.concatenate(([0], np.cumsum(at_quotes[1::2] - at_quotes[::2])))
        bounds, before = bounds[lines], before[lines] - quoted[opened[lines] // 2]
    first = codes[bounds[:-1]]
    blank = (first <= _SPACE) | (first == _QUOTE) | (first == separator[0])
    if blank.any():
        filler = _Tally((codes <= _SPACE) | (codes == _QUOTE) | is_separator)
        blank = np.diff(filler.before(bounds)) == np.diff(bounds)
    return Records(data, bounds, lines, np.diff(before) + 1, blank)


class _Tally:
    """Counts the set flags before any position, from a bitmap with a running total per word."""

    def __init__(self, flags: NDArray[np.bool_]) -> None:
        packed = np.packbits(flags, bitorder="little")
        self._words = np.concatenate((packed, np.zeros(16 - len(packed) % 8, np.uint8))).view("<u8")
        self._through = np.cumsum(np.bitwise_count(self._words), dtype=np.int64)

    def before(self, positions: Positions) -> Positions:
        word, bit = positions >> 6, (positions & 63).astype(np.uint64)
        return self._through[word] - np.bitwise_count(self._words[word] >> bit)


def _well_quoted(codes: NDArray[np.uint8], quotes: Positions, separator: int) -> bool:
    """Whether every quote opens a field, closes one, or is doubled inside one."""
    edge = np.zeros(256, bool)
    edge[[separator, _QUOTE, _NEWLINE]] = True
    opens = edge[codes[quotes[::2] - 1]].all()  # index -1 is the block's closing newline
    edge[_RETURN] = True
    return bool(opens and edge[codes[quotes[1::2] + 1]].all())


def _requote(data: bytes, separator: bytes) -> bytes:
    """Quote fields such as ``5" screen`` properly, and drop spaces around quoted ones."""
    field = (
        rb'(?<![^S\n])(?:P("(?:[^"]++|"")*+")P(?=S|\r?\n)'  # a quoted field
        rb'|P("(?:[^"]++|"")*+\Z)'  # one that goes on in the next block
        rb'|([^S\n"]*+"[^S\n]*?)(?=S|\r?\n))'  # a stray quote
    )
    pattern = field.replace(b"P", b"" if separator == b" " else b" *+")
    return re.sub(
        pattern.replace(b"S", re.escape(separator)),
        lambda match: match[1] or match[2] or b'"' + match[3].replace(b'"', b'""') + b'"',
        data,
    )
