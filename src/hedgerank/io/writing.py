"""Tables out: CSV, Parquet or JSON Lines, a chunk at a time, and all or nothing."""

import gzip
import os
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import IO, Any

import polars as pl

from hedgerank.core.errors import ConfigError, DataError
from hedgerank.io.formulas import guard, may_run
from hedgerank.io.frames import SharedSchema
from hedgerank.io.strings import as_written

Writer = Callable[[Iterable[pl.DataFrame], Path], None]


def write_table(chunks: Iterable[pl.DataFrame], path: str | os.PathLike[str]) -> None:
    """Write in the format that the suffix names. On any failure, an old file stays as it was.

    Chunks may differ in their columns: the file has them all, blank where a chunk has none.
    """
    path = Path(path).expanduser()
    write = _writer(path)
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise ConfigError(f"{path} is not an ordinary file. Name a file to write.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".writing-", dir=target.parent) as folder:
            draft = Path(folder) / f"table{path.suffix.lower()}"
            write(chunks, draft)
            if target.exists():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
    except OSError as error:
        raise DataError(f"{path} cannot be written: {error.strerror or error}.") from error


def _writer(path: Path) -> Writer:
    name = path.name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    if suffix in (".csv", ".tsv"):
        return partial(_write_csv, separator="," if suffix == ".csv" else "\t")
    if suffix in (".jsonl", ".ndjson"):
        return _write_json_lines
    if name.endswith((".parquet", ".pq")):
        return _write_parquet
    raise ConfigError(
        f"{path}: its suffix names no format. Use .csv, .tsv or .jsonl (each may end in .gz), "
        "or .parquet."
    )


def _open(path: Path, mode: str) -> IO[Any]:
    if path.suffix == ".gz":
        return gzip.open(path, mode, compresslevel=1)  # type: ignore[return-value]
    return path.open(mode)


def _write_json_lines(chunks: Iterable[pl.DataFrame], path: Path) -> None:
    with _open(path, "wb") as file:
        for chunk in chunks:
            opaque = [as_written(c) for c in chunk if c.dtype in (pl.Binary, pl.Object)]
            _append(file, path, chunk.with_columns(opaque).write_ndjson)


def _append(file: IO[bytes], path: Path, write: Callable[..., str | None]) -> None:
    if path.suffix == ".gz":  # Polars would write to the descriptor, past the compressor
        file.write((write() or "").encode())
    else:
        write(file)
        file.flush()


def _write_csv(chunks: Iterable[pl.DataFrame], path: Path, *, separator: str) -> None:
    names: list[str] = []
    path.touch()
    for chunk in chunks:
        if new := [name for name in chunk.columns if name not in names]:
            names += new
            _start_csv(path, names, separator, added=len(new))
        cells = [
            _cells(chunk[name]) if name in chunk else pl.repeat(None, len(chunk), eager=True)
            for name in names
        ]
        frame = pl.DataFrame({str(place): column for place, column in enumerate(cells)})
        with _open(path, "ab") as file:
            _append(file, path, partial(frame.write_csv, include_header=False, separator=separator))


def _start_csv(path: Path, names: list[str], separator: str, *, added: int) -> None:
    """Write the header, and below it any rows so far, with a blank for each added column."""
    narrow = path.replace(path.with_stem("narrow"))
    header = pl.DataFrame([_cells(pl.Series(names)).to_list()], orient="row")
    ending = (separator * added + "\n").encode()
    with _open(path, "wb") as file, _open(narrow, "rb") as lines:
        _append(file, path, partial(header.write_csv, include_header=False, separator=separator))
        quotes, below_header = 0, False
        for line in lines:
            quotes += line.count(b'"')
            ends_row = quotes % 2 == 0
            if below_header:
                file.write(line[:-1] + ending if ends_row else line)
            below_header |= ends_row
    narrow.unlink()


def _cells(column: pl.Series) -> pl.Series:
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Date, pl.Datetime, pl.Time):
        return column
    text = as_written(column)
    return text.to_frame("v").select(guard(pl.col("v"))).to_series() if may_run(text) else text


def _write_parquet(chunks: Iterable[pl.DataFrame], path: Path) -> None:
    """A Parquet file has one schema, which is known only after the last chunk."""
    shared = SharedSchema()
    parts = []
    for number, chunk in enumerate(chunks):
        chunk = chunk.with_columns(as_written(c) for c in chunk if c.dtype == pl.Object)
        shared.add(chunk)
        parts.append((path.with_name(f"{number}.arrow"), chunk.schema))
        chunk.write_ipc(parts[-1][0], compression="lz4")
    schema = shared.types
    for part, own in parts:
        if list(own.items()) != list(schema.items()):
            chunk = pl.read_ipc(part.read_bytes())
            columns = [_conformed(chunk, name, dtype) for name, dtype in schema.items()]
            pl.DataFrame(columns).write_ipc(part, compression="lz4")
    table = pl.scan_ipc([part for part, _ in parts], glob=False) if parts else pl.LazyFrame()
    table.sink_parquet(path)


def _conformed(chunk: pl.DataFrame, name: str, dtype: Any) -> pl.Series:
    if name not in chunk:
        return pl.Series(name, dtype=dtype).extend_constant(None, len(chunk))
    values = chunk[name]
    if isinstance(dtype, pl.Struct) and isinstance(values.dtype, pl.Struct):
        own = values.struct.unnest()
        fields = pl.DataFrame([_conformed(own, field.name, field.dtype) for field in dtype.fields])
        return fields.select(pl.when(values.is_not_null()).then(pl.struct(pl.all())).alias(name))[
            name
        ]
    return as_written(values) if dtype == pl.String else values.cast(dtype)
