"""Ids and categories as 64-bit keys, the same from any file, frame or request.

A key is a hash of the value's text, so 7, "7" and 7.0 agree while "007" and 2^53 + 1 stay
themselves. The hash is part of the model format and must never change: starting from 0, each
eight bytes of UTF-8 (little-endian, zero-padded) are XORed in and passed through `mix`.
"""

import re
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

Keys = NDArray[np.uint64]

MISSING = np.uint64(0)  # the value is unknown; also the hash of the empty text
ABSENT = np.uint64(1)  # the value was left out, and is to be looked up
UNKNOWN = 0  # the slot of every key that has none; its row stays zero in every per-id table

_WHOLE_FLOAT = re.compile(rb"(?<![^\0])(-?(?:0|[1-9]\d*))\.0+(?=\0)")
_PADDING = re.compile(rb"(?<![^\0]) +|(?<! ) +(?=\0)")
_FIRST_BYTES = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)
_SPELLINGS = {
    "": ("NA", "N/A", "#N/A", "NULL", "null", "\\N", "None", "NaN", "nan", "<NA>"),
    "1": ("TRUE", "True", "true"),
    "0": ("FALSE", "False", "false"),
}


def mix(keys: Keys) -> Keys:
    """The SplitMix64 finaliser: a one-to-one scramble of 64 bits."""
    keys = keys ^ (keys >> np.uint64(30))
    keys *= np.uint64(0xBF58476D1CE4E5B9)
    keys ^= keys >> np.uint64(27)
    keys *= np.uint64(0x94D049BB133111EB)
    keys ^= keys >> np.uint64(31)
    return keys


def combine(first: Keys, second: Keys) -> Keys:
    """The key of an ordered pair."""
    return mix(first * np.uint64(0x9E3779B97F4A7C15) + second)


def uniform(keys: Keys, salt: int = 0) -> NDArray[np.float64]:
    """A number in [0, 1) for each key: always the same, and unrelated between salts."""
    return (combine(keys, mix(np.array([salt + 1], np.uint64))) >> np.uint64(11)) / 2.0**53


def keys_of(texts: pl.Series, *, fold: bool = False) -> Keys:
    """The keys of a column of text, whatever white space surrounds it."""
    if texts.is_empty():
        return np.zeros(0, np.uint64)
    texts = texts.str.normalize("NFKC").str.to_lowercase() if fold else texts
    texts = texts.fill_null("") if texts.has_nulls() else texts
    joined = texts.str.join("\0").cast(pl.Binary).item()
    if not joined.isascii() or any(space in joined for space in b"\t\n\v\f\r "):
        texts = texts.str.strip_chars()
        joined = texts.str.join("\0").cast(pl.Binary).item()
    keys = keys_of_joined(joined)
    return keys if len(keys) == len(texts) else keys_of_values(texts.to_list())


def keys_of_values(values: Sequence[Any]) -> Keys:
    """The keys of Python strings, numbers, booleans and Nones."""
    return keys_of_columns([values])[0]


def keys_of_columns(columns: Sequence[Sequence[Any]]) -> list[Keys]:
    """`keys_of_values` for several columns at the overhead of one."""
    sizes = [len(column) for column in columns]
    keys = keys_of_joined(b"\0".join([_join(column) for column in columns if column]))
    if any(sizes) and len(keys) != sum(sizes):  # some text holds the separator
        return keys_of_columns([[text_of(v).replace("\0", "\1") for v in c] for c in columns])
    start = 0
    return [keys[start : (start := start + size)] for size in sizes]


def keys_of_joined(joined: bytes) -> Keys:
    """The keys of texts with a zero byte between each two."""
    joined += b"\0"
    if b" " in joined:
        joined = _PADDING.sub(b"", joined)
    if b"." in joined and b".0" in joined:
        joined = _WHOLE_FLOAT.sub(rb"\1", joined)
    keys = _hash(joined)
    places = (keys & np.uint64(len(_SPELT) - 1)).view(np.int64)
    respelt = np.flatnonzero(_SPELT.take(places) == keys)
    keys[respelt] = _MEANT[places[respelt]]
    return keys


def text_of(value: Any) -> str:
    """The text that stands for a value. Raises TypeError for a list or a mapping."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, list | tuple | dict | set | np.ndarray):
        raise TypeError(f"expected one value, found a {type(value).__name__}")
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def plain_text(value: Any) -> str:
    """The one spelling of a value whose hash is its key; empty if it is missing."""
    text = _WHOLE_FLOAT.sub(rb"\1", text_of(value).strip().encode() + b"\0")[:-1].decode()
    return next((meant for meant, others in _SPELLINGS.items() if text in others), text)


def _join(values: Sequence[Any]) -> bytes:
    try:
        return "\0".join(values).encode(errors="replace")
    except TypeError:
        pass
    if type(values[0]) is int:  # a JSON encoder writes integers several times as fast as `str`
        digits = msgspec.json.encode(values, enc_hook=text_of)[1:-1]
        if not digits.translate(None, b"0123456789,-"):
            return digits.replace(b",", b"\0")
    return "\0".join(map(text_of, values)).encode(errors="replace")


def _hash(terminated: bytes) -> Keys:
    ends = np.flatnonzero(np.frombuffer(terminated, np.uint8) == 0)
    starts = np.zeros_like(ends)
    np.add(ends[:-1], 1, out=starts[1:])
    left = ends - starts
    words = np.ndarray(len(terminated), "<u8", terminated + bytes(8), strides=(1,))
    keys = mix(words[starts] & _FIRST_BYTES.take(left, mode="clip"))
    rows = np.flatnonzero(left > 8)
    starts, left = starts[rows], left[rows]
    while len(rows):
        starts, left = starts + 8, left - 8
        keys[rows] = mix(keys[rows] ^ (words[starts] & _FIRST_BYTES.take(left, mode="clip")))
        longer = left > 8
        rows, starts, left = rows[longer], starts[longer], left[longer]
    return keys


def _spelling_table() -> tuple[Keys, Keys]:
    """Other spellings of missing, 1 and 0, in a table where no two share a place."""
    pairs = [(spelt, meant) for meant, others in _SPELLINGS.items() for spelt in others]
    spelt, meant = (_hash("\0".join([*side, ""]).encode()) for side in zip(*pairs, strict=True))
    size = next(2**n for n in range(8, 20) if len(set(spelt % 2**n)) == len(spelt))
    table = np.full((2, size), ABSENT)
    table[:, spelt % size] = spelt, meant
    return table[0], table[1]


_SPELT, _MEANT = _spelling_table()
