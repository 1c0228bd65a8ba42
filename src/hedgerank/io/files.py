"""Finding the files that a path names, and reading their bytes in blocks of whole lines."""

import codecs
import glob
import gzip
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from hedgerank.core.errors import DataError

BLOCK_BYTES = 1 << 22
_NOT_DATA = re.compile(r"^[._]|^~\$|^(readme|licen[cs]e)\b|\.(crc|md|toml)$", re.IGNORECASE)


def find_files(pattern: Path) -> dict[Path, dict[str, str | None]]:
    """The files of a path, folder or glob, each with the values of its ``key=value`` folders."""
    if re.match(r"[A-Za-z][\w+]+:/", str(pattern)) and not pattern.exists():
        raise DataError(f"{pattern}: only local files are read. Download or mount it first.")
    pattern = pattern.expanduser()
    if pattern.is_file():
        return {pattern: {}}
    if pattern.is_dir():
        root, matches = pattern, [pattern]
    elif pattern.exists():
        raise DataError(f"{pattern} is a pipe or a device. Save its contents to a file first.")
    else:
        # The folders above a pattern exist, and may hold brackets in their own names.
        root = next((parent for parent in pattern.parents if parent.is_dir()), Path())
        found = glob.glob(str(pattern.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
        matches = [root / match for match in found]
        if not matches:
            raise DataError(f"{pattern}: no such file, and no file matches it. Check the path.")
    files = {
        file: _partitions(file.relative_to(root))
        for match in matches
        for file in (match.rglob("*") if match.is_dir() else [match])
        if file.is_file() and not any(map(_NOT_DATA.search, file.relative_to(root).parts))
    }
    if not files:
        raise DataError(f"{pattern} holds no data files. Name CSV, Parquet or JSON Lines files.")
    return files


def _partitions(file: Path) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in file.parent.parts if "=" in folder[1:])
    return {
        unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, value in pairs
    }


def magic(path: Path) -> bytes:
    """The first four bytes of a file, which tell its format."""
    try:
        with path.open("rb") as file:
            return file.read(4)
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}.") from None


def line_blocks(path: Path, size: int | None = None) -> Iterator[tuple[bytes, float]]:
    """Blocks that end in a newline, each with the share of the file read so far."""
    size = size or BLOCK_BYTES
    try:
        with path.open("rb") as raw:
            total = max(path.stat().st_size, 1)
            stream = gzip.GzipFile(fileobj=raw) if magic(path)[:2] == b"\x1f\x8b" else raw
            data = stream.read(size).removeprefix(codecs.BOM_UTF8)
            if b"\0" in data:
                raise not_utf8(path)
            returns_only = b"\n" not in data and b"\r" in data[:-1]
            rest = b""
            while data:
                if returns_only:
                    data = data.replace(b"\r", b"\n")
                if cut := data.rfind(b"\n") + 1:
                    yield b"".join((rest, memoryview(data)[:cut])), raw.tell() / total
                    rest = b""
                rest += data[cut:]
                data = stream.read(size)
            if rest:
                yield rest + b"\n", 1.0
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise DataError(f"{path} is a truncated or damaged gzip file. Copy it again.") from None
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}.") from None


def decode(block: bytes, path: Path, first_line: int = 1) -> str:
    """The text of a block that begins at `first_line` of the file."""
    try:
        return block.decode()
    except UnicodeDecodeError as error:
        line = first_line + block.count(b"\n", 0, error.start)
        raise not_utf8(f"{path}, line {line}") from None


def not_utf8(where: object) -> DataError:
    """The error for bytes that are no text."""
    return DataError(
        f"{where}: this is not UTF-8 text. Save the file as CSV in UTF-8, Parquet or JSON Lines."
    )
