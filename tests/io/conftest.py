import gzip

import polars as pl
import pytest

from hedgerank.io.options import ReadOptions
from hedgerank.io.sources import open_sources


@pytest.fixture
def save(tmp_path):
    """Write text or bytes to a file under the test's folder; gzipped if the name says so."""

    def save(content, name="log.csv"):
        data = content.encode() if isinstance(content, str) else content
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return path

    return save


@pytest.fixture
def read():
    """The one chunk of a small source."""

    def read(data, **options):
        (source,) = open_sources(data, ReadOptions(**options))
        (chunk,) = source.chunks()
        return chunk

    return read


@pytest.fixture
def column(read):
    """A chunk with the given values in its column "x"."""
    return lambda values, dtype=None: read(pl.Series("x", values, dtype).to_frame())
