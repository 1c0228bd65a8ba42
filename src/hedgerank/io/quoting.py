"""Bringing the quotes of a text table into the standard form, that of RFC 4180.

CSV parsers take a stray quote for the start of a field that runs on to the next one, and so merge
rows without a word. In standard form, an odd number of quotes means that a field is still open.
"""

import re

import numpy as np

_RECORD = re.compile(rb'(?:[^"\n]++|"[^"]*+")*+\n')


def with_standard_quotes(data: bytes, separator: bytes) -> tuple[bytes, int]:
    """The same lines, with each quote opening a field, closing one, or doubled inside one.

    Also returns where their last whole row ends, since a quoted field may go on in later lines.
    """
    quotes = _standard_quotes(data, separator)
    if quotes is None and rb"\"" in data:  # as Spark and MySQL write a quote inside a field
        doubled = rb"\\".join(piece.replace(rb"\"", b'""') for piece in data.split(rb"\\"))
        quotes = _standard_quotes(doubled, separator)
        data = data if quotes is None else doubled
    if quotes is None:
        data = _requote(data, separator)
        quotes = data.count(b'"')
    end = len(data)
    while quotes % 2:
        start = data.rfind(b"\n", 0, data.rfind(b'"', 0, end)) + 1
        end, quotes = start, quotes - data.count(b'"', start, end)
    return data, end


def split_records(data: bytes) -> list[bytes]:
    """The rows of a block that has standard quotes and does not end inside a field."""
    return _RECORD.findall(data)


def _standard_quotes(data: bytes, separator: bytes) -> int | None:
    """How many quotes there are; None if one stands where the standard allows none."""
    codes = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(codes == ord('"'))
    # What comes before each opening quote and after each closing one. Index -1 is a newline.
    outside = codes[quotes[::2] - 1].tobytes() + codes[quotes[1::2] + 1].tobytes()
    return None if outside.translate(None, b'"\n' + separator) else len(quotes)


def _requote(data: bytes, separator: bytes) -> bytes:
    """Quote fields such as ``5" screen`` properly, and drop spaces around quoted ones."""
    field = (
        rb'(?<![^S\n])(?:P("(?:[^"]++|"")*+")P(?=[S\n])'  # a quoted field
        rb'|P("(?:[^"]++|"")*+\Z)'  # one that goes on in the next block
        rb'|([^S\n"]*+"[^S\n]*+))'  # a stray quote
    )
    pattern = field.replace(b"P", b"" if separator == b" " else b" *+")
    return re.sub(
        pattern.replace(b"S", re.escape(separator)),
        lambda match: match[1] or match[2] or b'"' + match[3].replace(b'"', b'""') + b'"',
        data,
    )
