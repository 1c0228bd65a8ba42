"""A text file, compressed or not, as blocks of whole lines."""

import bz2
import codecs
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from hedgerank.core.errors import DataError
from hedgerank.io.limits import MAX_LINE_BYTES

BLOCK_BYTES = 1 << 21
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".lz4", ".zip")

_READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile)
_SAVE_AS = "Save it as CSV, Parquet or JSON Lines."
_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"ARROW1": "an Arrow IPC file",
    b"Obj\x01": "an Avro file",
    b"SQLite format": "an SQLite database",
    b"PAR1": "a Parquet file inside an archive",
    b"ORC": "an ORC file",
    b"7z\xbc\xaf": "a 7-Zip archive",
}


class LineBlock(NamedTuple):
    """Whole lines in UTF-8, each ending in a newline, and the share of the file read by then."""

    data: bytes
    first_line: int
    lines: int
    progress: float


def first_bytes(path: Path) -> bytes:
    """The start of a file, which tells its format."""
    try:
        with path.open("rb") as file:
            return file.read(16)
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}.") from None


def line_blocks(path: Path, encoding: str | None, size: int | None = None) -> Iterator[LineBlock]:
    """Read a text file from top to bottom.

    Args:
        path: The file. Its line ends, of whatever kind, become newlines.
        encoding: Its encoding; None for UTF-8.
        size: About how many bytes a block has.
    """
    decoder = io.IncrementalNewlineDecoder(
        codecs.getincrementaldecoder(encoding or "utf-8")(), translate=True
    )
    rest, line = bytearray(), 1  # a line that is not yet complete, and its number
    for number, (data, progress) in enumerate(_byte_blocks(path, size or BLOCK_BYTES)):
        # Plain ASCII with plain newlines is already what decoding would give.
        if encoding or not data or not data.isascii() or b"\r" in data or any(decoder.getstate()):
            try:
                text = decoder.decode(data, final=not data)
            except UnicodeError as error:
                line += data.count(b"\n", 0, getattr(error, "start", 0))
                raise _undecodable(path, encoding, line) from None
            data = (text if number else text.removeprefix("\ufeff")).encode()
        if number == 0 and 20 * data.count(0, 0, 4096) > min(len(data), 4096):
            raise _undecodable(path, encoding, line)  # so many zero bytes are no strays
        if len(rest) + (data.find(b"\n") + 1 or len(data)) > MAX_LINE_BYTES:
            raise DataError(
                f"{path}, line {line}: this line is longer than the limit of "
                f"{MAX_LINE_BYTES >> 20} MB. Give each row a line of its own."
            )
        if cut := data.rfind(b"\n") + 1:
            block = b"".join((rest, memoryview(data)[:cut]))
            count = int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
            yield LineBlock(block, line, count, progress)
            rest, line = bytearray(), line + count
        rest += data[cut:]
    if rest:
        yield LineBlock(bytes(rest) + b"\n", line, 1, 1.0)


def _byte_blocks(path: Path, size: int) -> Iterator[tuple[bytes, float]]:
    """The decompressed bytes, with the share of the file read so far. The last block is empty."""
    start = first_bytes(path)
    name, decompress = next(
        (codec for magic, codec in _COMPRESSIONS.items() if start.startswith(magic)), ("", None)
    )
    try:
        with path.open("rb") as file, decompress(file) if decompress else file as stream:
            total = max(path.stat().st_size, 1)
            while data := stream.read(size):
                yield data, file.tell() / total
        yield b"", 1.0
    except _READ_ERRORS as error:
        if cause := getattr(error, "strerror", None):
            raise DataError(f"{path} cannot be read: {cause}.") from None
        raise DataError(f"{path} is a truncated or damaged {name} file. Copy it again.") from None


def _unzip(file: IO[bytes]) -> IO[bytes]:
    """The one file in a zip archive."""
    archive = zipfile.ZipFile(file)
    names = [name for name in archive.namelist() if not name.endswith("/")]
    names = [name for name in names if not name.startswith("__MACOSX/")]
    if {"xl/workbook.xml", "content.xml"}.intersection(names):
        raise DataError(f"{file.name} is a spreadsheet's workbook. {_SAVE_AS}")
    if len(names) != 1:
        raise DataError(f"{file.name} is a zip archive of {len(names)} files. Unpack it first.")
    try:
        return archive.open(names[0])
    except RuntimeError:
        raise DataError(
            f"{file.name} is a zip archive with a password or a rare compression. Unpack it first."
        ) from None


def _open_lz4(file: IO[bytes]) -> IO[bytes]:
    import pyarrow as pa

    return pa.CompressedInputStream(file, "lz4")


_COMPRESSIONS: dict[bytes | tuple[bytes, ...], tuple[str, Callable[[IO[bytes]], Any]]] = {
    b"\x1f\x8b": ("gzip", gzip.open),
    tuple(b"BZh%d" % level for level in range(1, 10)): ("bzip2", bz2.open),
    b"\xfd7zXZ": ("xz", lzma.open),
    b"\x28\xb5\x2f\xfd": ("Zstandard", zstd.open),
    b"\x04\x22\x4d\x18": ("LZ4", _open_lz4),
    b"PK\x03\x04": ("zip", _unzip),
}


def _undecodable(path: Path, encoding: str | None, line: int) -> DataError:
    """The error for bytes that are not text in the encoding, with the likeliest cause."""
    start = next(_byte_blocks(path, 512))[0]
    for magic, name in _OTHER_FORMATS.items():
        if start.startswith(magic):
            return DataError(f"{path} is {name}. {_SAVE_AS}")
    fault, likely = f"{path}, line {line}: this is not {encoding or 'UTF-8'} text", "cp1252"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        likely = "utf-32" if start.startswith(codecs.BOM_UTF32_LE) else "utf-16"
        fault = f"{path} is {likely.upper()} text"
    elif b"\0" in start:
        return DataError(f"{path} holds binary data, or UTF-16 with no byte-order mark. {_SAVE_AS}")
    return DataError(
        f'{fault}. Save it in UTF-8, or name its encoding, such as `encoding = "{likely}"` in '
        f"[log], or --encoding {likely} for `init` and `ab`."
    )
