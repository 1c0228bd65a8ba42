"""The ids, categories and numbers of a request, converted in one compiled pass.

Compiled code cannot read Python objects, and a NumPy call for each field costs more than a small
request's work. So msgspec writes all the values as MessagePack, and one loop reads that. The loop
takes the usual values: nulls, booleans, integers, ASCII text as a key, and a float as a number. A
field with any other value is left to its conversion in `values`, which knows every spelling.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import compress
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np

from hedgerank.core.arrays import Array, Columns
from hedgerank.core.compiled import compilable, compiled
from hedgerank.core.keys import MISSING, Keys, hash_of, key_of_text, respellings
from hedgerank.features.parsing import LARGEST

NUMBER = -1  # the type of a numeric field; that of an id or a category is its `Matching`

_NULL, _WHOLE, _NEGATIVE, _FLOAT, _TEXT, _LIST, _OTHER = range(7)  # the kinds of value
_LOST = -1
_NUMPY_NUMBERS = (np.integer, np.float32, np.float64, np.bool_)
_MOST_DIGITS = 20  # of a 64-bit integer, with its sign
_DASH, _ZERO, _LAST_ASCII = b"-0\x7f"


class CellReader:
    """Converts several fields at once. Threads may share it.

    Its methods give a column for each field that has only usual values, and leave out the others.

    Args:
        types: For each field to read, `NUMBER` or its `Matching`.
    """

    def __init__(self, types: Mapping[str, int]) -> None:
        self._types = types
        self._respellings = respellings()
        self._types_of = lru_cache(256)(self._listed_types)

    def read_dicts(self, dicts: Sequence[Mapping[str, Any]]) -> Columns:
        """Convert the fields of the first dict. Raises a KeyError if another lacks one of them."""
        # A dict finds the very objects that are its keys fastest, and parsers share those.
        fields = self._among(dicts[0])
        if len(fields) < 2:
            return self.read_columns({name: list(map(itemgetter(name), dicts)) for name in fields})
        return self._read(fields, list(map(itemgetter(*fields), dicts)), len(dicts), by_row=True)

    def read_columns(self, columns: Mapping[str, Sequence[Any]]) -> Columns:
        """Convert the fields of equally long lists or tuples."""
        if not (fields := self._among(columns)):
            return {}
        lists = [columns[name] for name in fields]
        return self._read(fields, lists, len(lists[0]), by_row=False)

    def _among(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(filter(self._types.__contains__, names))

    def _listed_types(self, fields: tuple[str, ...]) -> Array:
        return np.array([self._types[name] for name in fields], np.int64)

    def _read(
        self, fields: tuple[str, ...], lists: Sequence[Sequence[Any]], size: int, *, by_row: bool
    ) -> Columns:
        try:
            packed = _PACKER.encode(lists)
        except OverflowError, UnicodeError, RecursionError:
            return {}
        keys, usual = np.empty((len(fields), size), np.uint64), np.empty(len(fields), bool)
        _convert(packed, by_row, self._types_of(fields), self._respellings, keys, usual)
        numbers, types = keys.view(np.float64), self._types
        return {
            name: numbers[at] if types[name] == NUMBER else keys[at]
            for at, name in compress(enumerate(fields), usual.tolist())
        }


def _packable(value: Any) -> Any:
    """A NumPy number as Python's. Anything else, such as a gap, becomes a value that is unusual."""
    return value.item() if isinstance(value, _NUMPY_NUMBERS) else []


_PACKER = msgspec.msgpack.Encoder(enc_hook=_packable)


@compiled
def _convert(
    packed: bytes, by_row: bool, types: Array, respelled: Keys, keys: Keys, usual: Array
) -> None:
    """Fill in [fields, n] `keys`, a number as its bits, and say which fields are `usual`."""
    text, numbers = np.frombuffer(packed, np.uint8), keys.view(np.float64)
    digits = np.empty(_MOST_DIGITS, np.uint8)
    usual[:] = True
    if not _convert_lists(text, by_row, types, respelled, keys, numbers, usual, digits):
        usual[:] = False


@compilable
def _convert_lists(
    packed: Array,
    by_row: bool,
    types: Array,
    respelled: Keys,
    keys: Keys,
    numbers: Array,
    usual: Array,
    digits: Array,
) -> bool:
    """Returns False if it could not read on."""
    fields, size = keys.shape
    lists, cells = (size, fields) if by_row else (fields, size)
    at = _header(packed, 0)[2]
    for outer in range(lists):
        kind, value, at = _header(packed, at)
        if kind != _LIST or value != cells:
            return False
        for inner in range(cells):
            field, row = (inner, outer) if by_row else (outer, inner)
            kind, value, start = _header(packed, at)
            at = _end_of(packed, kind, value, start)
            if at == _LOST:
                return False
            matching = types[field]
            if matching == NUMBER and kind <= _FLOAT:
                numbers[field, row] = _number(kind, value)
            elif kind == _NULL:
                keys[field, row] = MISSING
            elif kind <= _NEGATIVE:
                first = _write_digits(kind, value, digits)
                keys[field, row] = hash_of(digits, first, len(digits), False, False)
            elif kind == _TEXT and matching != NUMBER and _is_ascii(packed, start, at):
                keys[field, row] = key_of_text(packed, start, at, matching, respelled)
            else:
                usual[field] = False
    return True


@compilable
def _header(packed: Array, at: int) -> tuple[int, np.uint64, int]:
    """The kind of the value at a place, its bits or else its length, and where its header ends.

    The first bytes are those of the MessagePack specification.
    """
    first, at = int(np.int64(packed[at])), at + 1
    if first < 0x80:
        return _WHOLE, np.uint64(first), at
    if 0xA0 <= first < 0xC0:
        return _TEXT, np.uint64(first - 0xA0), at
    if first == 0xCB:
        return _FLOAT, _big_endian(packed, at, 8), at + 8
    if 0xCC <= first <= 0xCF:
        width = 1 << (first - 0xCC)
        return _WHOLE, _big_endian(packed, at, width), at + width
    if 0x90 <= first < 0xA0:
        return _LIST, np.uint64(first - 0x90), at
    if first == 0xC0:
        return _NULL, np.uint64(0), at
    if first in (0xC2, 0xC3):  # false and true
        return _WHOLE, np.uint64(first - 0xC2), at
    if first >= 0xE0:
        return _NEGATIVE, np.uint64(first - 0x100), at
    if 0xD0 <= first <= 0xD3:  # msgspec writes only negative numbers so
        width = 1 << (first - 0xD0)
        sign_bits = np.uint64(-1 << (8 * width - 1))
        return _NEGATIVE, _big_endian(packed, at, width) | sign_bits, at + width
    if 0xD9 <= first <= 0xDB:
        width = 1 << (first - 0xD9)
        return _TEXT, _big_endian(packed, at, width), at + width
    if first in (0xDC, 0xDD):
        width = 2 << (first - 0xDC)
        return _LIST, _big_endian(packed, at, width), at + width
    return _OTHER, np.uint64(0), at


@compilable
def _end_of(packed: Array, kind: int, length: np.uint64, at: int) -> int:
    """Where a value ends, given its header, or `_LOST` if it holds a kind that is not read."""
    unread = 0  # values in the lists that have begun
    while kind != _OTHER:
        at += int(np.int64(length)) if kind == _TEXT else 0
        unread += int(np.int64(length)) if kind == _LIST else 0
        if not unread:
            return at
        (kind, length, at), unread = _header(packed, at), unread - 1
    return _LOST


@compilable
def _big_endian(packed: Array, at: int, width: int) -> np.uint64:
    value = np.uint64(0)
    for place in range(width):
        value = value << np.uint64(8) | np.uint64(packed[np.uint64(at + place)])
    return value


@compilable
def _number(kind: int, bits: np.uint64) -> float:
    if kind == _FLOAT:
        number = np.uint64(bits).view(np.float64)
        return np.sign(number) * LARGEST if abs(number) > LARGEST else number
    if kind == _NULL:
        return np.nan
    return float(np.int64(bits)) if kind == _NEGATIVE else float(bits)


@compilable
def _write_digits(kind: int, bits: np.uint64, digits: Array) -> int:
    """Spell an integer at the end of `digits`, and return where it begins."""
    left, ten = np.uint64(0) - bits if kind == _NEGATIVE else bits, np.uint64(10)
    first = len(digits)
    while left or first == len(digits):
        first -= 1
        digits[first], left = np.uint64(_ZERO) + left % ten, left // ten
    if kind == _NEGATIVE:
        first -= 1
        digits[first] = _DASH
    return first


@compilable
def _is_ascii(text: Array, start: int, end: int) -> bool:
    """A zero byte does not count, since `keys_of_values` replaces it."""
    for at in range(start, end):  # noqa: SIM110 (numba has no generator expressions)
        if not 0 < text[at] <= _LAST_ASCII:
            return False
    return True
