"""Finding the files that a path names."""

import glob
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote

from hedgerank.core.errors import DataError

_NOT_DATA = re.compile(r"^[._]|^~\$|^(readme|licen[cs]e)\b|\.(crc|md|toml)$", re.IGNORECASE)
_TABLE_FORMATS = (  # the name, what marks a table's folder, and the Polars function that reads it
    ("Delta Lake", "_delta_log", "scan_delta"),
    ("Iceberg", "metadata/*.metadata.json", "scan_iceberg"),
    ("Hudi", ".hoodie", None),
)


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
    _refuse_table_formats(files)
    return files


def _refuse_table_formats(files: Iterable[Path]) -> None:
    """Such a table keeps the files of its older versions, so reading them all repeats rows."""
    for folder in sorted({parent for file in files for parent in file.absolute().parents}):
        for name, marker, reader in _TABLE_FORMATS:
            if any(folder.glob(marker)):
                frame = f", or pass polars.{reader}(…) from Python" if reader else ""
                raise DataError(
                    f"{folder} is a table in the {name} format, whose folder also holds rows that "
                    f"were deleted or replaced. Export its current rows to Parquet{frame}."
                )


def _partitions(file: Path) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in file.parent.parts if "=" in folder[1:])
    return {
        unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, value in pairs
    }
