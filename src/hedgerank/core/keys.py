"""Ids and categories as 64-bit keys, the same from any file, frame or request.

A key is a hash of the value's text, so 7, "7" and 7.0 agree while "007" and 2^53 + 1 stay
themselves. The hash is part of the model format and must never change: starting from 0, each
eight bytes of UTF-8 (little-endian, zero-padded) are XORed in and passed through `mix`.
"""

import re
import unicodedata
from collections.abc import Sequence
from enum import IntEnum
from functools import cache
from typing import Any

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from hedgerank.core.compiled import compilable, compiled
from hedgerank.core.missing import KEY_SPELLINGS

Keys = NDArray[np.uint64]
Bytes = NDArray[np.uint8]

MISSING = np.uint64(0)  # the value is unknown; also the hash of the empty text
ABSENT = np.uint64(1)  # the value was left out, and is to be looked up
UNKNOWN = 0  # the slot of every key that has none; its row stays zero in every per-id table

_WHOLE_FLOAT = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")
_WHITE_SPACE = (  # as Unicode has it; Python's `strip` takes four control characters too
    " \t\n\v\f\r\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000"
    + "".join(map(chr, range(0x2000, 0x200B)))
)
_WIDE_SPACE = re.compile(f"[{_WHITE_SPACE[6:]}]")
_SPACE, _DASH, _POINT, _ZERO, _NINE, _A, _F, _Z = b" -.09afz"
_LOWER_CASE = 32  # the bit that makes an ASCII letter small


class Matching(IntEnum):
    """Which spellings of a value share a key. White space around it never counts."""

    EXACT = 0  # only the spellings of a whole number; a model of format 1 has keys like these
    ID = 1  # also a UUID with or without its dashes, in either case
    CATEGORY = 2  # also any letter case, and full-width or other compatibility characters


@compilable
def mix[Bits: (Keys, np.uint64)](keys: Bits) -> Bits:  # many keys or, in compiled code, one
    """The SplitMix64 finaliser: a one-to-one scramble of 64 bits."""
    keys = keys ^ (keys >> np.uint64(30))
    keys *= np.uint64(0xBF58476D1CE4E5B9)
    keys ^= keys >> np.uint64(27)
    keys *= np.uint64(0x94D049BB133111EB)
    keys ^= keys >> np.uint64(31)
    return keys


@compilable
def combine[Bits: (Keys, np.uint64)](first: Bits, second: Bits) -> Bits:
    """The key of an ordered pair."""
    return mix(first * np.uint64(0x9E3779B97F4A7C15) + second)


def uniform(keys: Keys, salt: int = 0) -> NDArray[np.float64]:
    """A number in [0, 1) for each key: always the same, and unrelated between salts."""
    return (combine(keys, mix(np.array([salt + 1], np.uint64))) >> np.uint64(11)) / 2.0**53


def keys_of(texts: pl.Series, matching: Matching = Matching.ID) -> Keys:
    """The keys of a column of text."""
    if texts.is_empty():
        return np.zeros(0, np.uint64)
    texts = texts.fill_null("") if texts.has_nulls() else texts
    joined = texts.str.join("\0").cast(pl.Binary).item()
    if joined.count(0) >= len(texts):  # some text holds the separator
        return keys_of_values(texts.to_list(), matching)
    return _keys_of_joined(joined, len(texts), matching)


def keys_of_values(values: Sequence[Any], matching: Matching = Matching.ID) -> Keys:
    """The keys of Python strings, numbers, booleans and Nones."""
    if not len(values):
        return np.zeros(0, np.uint64)
    joined = _join(values)
    if joined.count(0) >= len(values):
        joined = _join([text_of(value).replace("\0", "\1") for value in values])
    return _keys_of_joined(joined, len(values), matching)


def text_of(value: Any) -> str:
    """The text that stands for a value. Raises TypeError for a list or a mapping."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if value is msgspec.UNSET or isinstance(value, list | tuple | dict | set | np.ndarray):
        raise TypeError(f"expected one value, found a {type(value).__name__}")
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def plain_text(value: Any) -> str:
    """The one spelling of a value whose hash is its `EXACT` key; empty if it is missing."""
    text = text_of(value).strip(_WHITE_SPACE)
    text = whole[1] if (whole := _WHOLE_FLOAT.fullmatch(text)) else text
    return next((meant for meant, others in KEY_SPELLINGS.items() if text in others), text)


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


def _keys_of_joined(joined: bytes, count: int, matching: Matching) -> Keys:
    """The keys of texts with a zero byte between each two."""
    if not joined.isascii():
        joined = _normalised(joined.decode(), matching).encode()
    keys = np.empty(count, np.uint64)
    _hash_texts(joined, int(matching), respellings(), keys)
    return keys


def _normalised(joined: str, matching: Matching) -> str:
    """What `_hash_texts` does to ASCII, for the rest of Unicode."""
    if matching == Matching.CATEGORY:
        joined = unicodedata.normalize("NFKC", joined).casefold()
    if _WIDE_SPACE.search(joined):
        joined = "\0".join(text.strip(_WHITE_SPACE) for text in joined.split("\0"))
    return joined


@cache
def respellings() -> Keys:
    """[matchings, 2, n]: the keys of other spellings of missing, 1 and 0, and those they mean."""
    pairs = [(spelt, meant) for meant, others in KEY_SPELLINGS.items() for spelt in others]
    table, none = (np.empty((len(Matching), 2, size), np.uint64) for size in (len(pairs), 0))
    for matching in Matching:
        for texts, keys in zip(zip(*pairs, strict=True), table[matching], strict=True):
            _hash_texts("\0".join(texts).encode(), int(matching), none, keys)
    return table


@compiled
def _hash_texts(joined: bytes, matching: int, respelled: Keys, keys: Keys) -> None:
    text, start = np.frombuffer(joined, np.uint8), 0
    for row in range(len(keys)):
        end = start
        while end < len(text) and text[end]:
            end += 1
        keys[row], start = key_of_text(text, start, end, matching, respelled), end + 1


@compilable
def key_of_text(text: Bytes, start: int, end: int, matching: int, respelled: Keys) -> np.uint64:
    """The key of a stretch of UTF-8 that is ASCII or already normalised, for compiled code.

    Args:
        text: Holds it.
        start: Where it begins.
        end: Where it ends.
        matching: The value of a `Matching`.
        respelled: What `respellings` gives.
    """
    while start < end and _is_space(text[start]):
        start += 1
    while start < end and _is_space(text[end - 1]):
        end -= 1
    end = _end_of_whole_number(text, start, end)
    is_uuid = matching != Matching.EXACT.value and _is_uuid(text, start, end)
    key = hash_of(text, start, end, is_uuid or matching == Matching.CATEGORY.value, is_uuid)
    if end - start <= 5 and not (start < end and _ZERO <= text[start] <= _NINE):
        for other in range(respelled.shape[2]):
            if key == respelled[matching, 0, other]:
                return respelled[matching, 1, other]
    return key


@compilable
def hash_of(text: Bytes, start: int, end: int, lower_case: bool, skip_dashes: bool) -> np.uint64:
    """The hash of a stretch of text, which is its key if that is its only spelling."""
    key, word, shift = np.uint64(0), np.uint64(0), 0
    for at in range(start, end):
        byte = text[at]
        if skip_dashes and byte == _DASH:
            continue
        if lower_case and _A <= byte | _LOWER_CASE <= _Z:
            byte |= _LOWER_CASE
        word |= np.uint64(byte) << np.uint64(shift)
        shift += 8
        if shift == 64:
            key, word, shift = mix(key ^ word), np.uint64(0), 0
    return mix(key ^ word) if shift else key


@compilable
def _is_space(byte: int) -> bool:
    return byte == _SPACE or 9 <= byte <= 13


@compilable
def _end_of_whole_number(text: Bytes, start: int, end: int) -> int:
    """Where the point of a text such as "-7.00" is; for any other text, its end."""
    point = end - 1
    while point > start and text[point] == _ZERO:
        point -= 1
    if point <= start or point == end - 1 or text[point] != _POINT:
        return end
    first = start + (text[start] == _DASH)
    if first == point or (text[first] == _ZERO and point > first + 1):
        return end
    for at in range(first, point):
        if not _ZERO <= text[at] <= _NINE:
            return end
    return point


@compilable
def _is_uuid(text: Bytes, start: int, end: int) -> bool:
    """Whether the text is 32 hexadecimal digits, bare or in groups of 8-4-4-4-12."""
    dashed = end - start == 36
    if not dashed and end - start != 32:
        return False
    for place in range(end - start):
        byte = text[start + place]
        if dashed and place in (8, 13, 18, 23):
            if byte != _DASH:
                return False
        elif not (_ZERO <= byte <= _NINE or _A <= byte | _LOWER_CASE <= _F):
            return False
    return True
