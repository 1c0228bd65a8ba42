"""Finding the unit of randomisation when none is named.

Rows of one user are not independent. Taking each for a unit makes the intervals too narrow, and
a large share of A/A tests then claim an effect.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from hedgerank.core.errors import DataError
from hedgerank.drafting.column_names import USER_ID_NAMES, name_matches
from hedgerank.experiments.design import EACH_ROW, Design
from hedgerank.experiments.exposures import ExposureReader
from hedgerank.io.sources import CHUNK_ROWS, Source

MOST_CATEGORIES = 20
SAMPLED_CELLS, SAMPLED_SOURCES = 2_000_000, 8
# A column is refused if chance would put at least this many of its values in several arms,
# while under a tenth as many are.
FEWEST_EXPECTED, MIXED_SHARE = 20, 0.1
_FRACTION = r"^-?\d*[.,]\d*[1-9]\d*$"


def repeated_user_column(sources: list[Source], design: Design) -> str | None:
    """The first column that is named like a user id and has some id on several rows."""
    names = [
        name
        for pattern in USER_ID_NAMES
        for name in sources[0].columns
        if name_matches(name, pattern) and name != sources[0].find(design.arm)
    ]
    readers = (ExposureReader(sources, replace(design, unit=name)) for name in names)
    return next((reader.design.unit for reader in readers if _repeats_an_id(reader)), None)


def refuse_clustered_rows(sources: list[Source], design: Design, metrics: Collection[str]) -> None:
    """Refuse to take rows for units if a column of any name groups them within arms.

    Were rows randomised one by one, a value on several rows would often be in several arms.

    Args:
        sources: The data, of which the first rows are examined.
        design: The test, which has no unit.
        metrics: The columns and expressions that metrics read. An arm may well change those.
    """
    first = sources[0]
    arm = first.find(design.arm)
    outcomes = {first.find(name) for spec in metrics for name in first.needs(spec)}
    names = [name for name in first.columns if name != arm and name not in outcomes]
    if arm is None or not names:
        return
    sample = _sample(sources, [arm, *names])
    if arm not in sample:
        return
    sample = sample.drop_nulls(arm)
    for column in sample:
        if column.name != arm and _is_nested(column, sample[arm]):
            raise DataError(
                f'{first.name}: rows with the same "{column.name}" share an arm, so it seems that '
                "rows were not randomised one by one. Name what was, as in --unit "
                f'"{column.name}". If each row was, give --unit {EACH_ROW}.'
            )


def _repeats_an_id(reader: ExposureReader) -> bool:
    """Read until a value repeats, which in a log of events is within the first chunk."""
    parts = []
    for exposures in reader.read():
        parts.append(exposures.select("arm").drop_nulls("pre_period"))
        if parts[-1]["unit"].is_duplicated().any():
            break
    if not parts:
        return False
    values = pl.concat(parts).group_by("unit").agg(pl.len(), mixed=pl.col("arm").n_unique() > 1)
    # A column such as `client` may hold "ios" and "android": a few values, each in every arm.
    is_category = values.height <= MOST_CATEGORIES and values["mixed"].sum() > values.height / 2
    return bool((values["len"] > 1).any()) and not is_category


def _sample(sources: Sequence[Source], names: list[str]) -> pl.DataFrame:
    """The first rows of a few sources, as text. The last source is among them, for its arms."""
    places = np.unique(np.linspace(0, len(sources) - 1, SAMPLED_SOURCES).astype(int))
    rows = max(1, min(CHUNK_ROWS, SAMPLED_CELLS // len(names)) // len(places))
    heads = [next(sources[place].frames(names, rows=rows), pl.DataFrame()) for place in places]
    texts = (
        pl.DataFrame([column.cast(pl.String) for column in head if _could_be_id(column.dtype)])
        for head in heads
    )
    return pl.concat(texts, how="diagonal")


def _could_be_id(dtype: pl.DataType) -> bool:
    others = (pl.String, pl.Categorical, pl.Enum, pl.Boolean, pl.Date, pl.Datetime)
    return dtype.is_numeric() or dtype in others


def _is_nested(values: pl.Series, arms: pl.Series) -> bool:
    """Whether equal values keep to one arm far more often than chance would have them."""
    groups = (
        pl.DataFrame({"value": values, "arm": arms})
        .group_by("value")
        .agg(pl.len(), mixed=pl.col("arm").n_unique() > 1)
    )
    if groups["value"].str.contains(_FRACTION).any():
        return False  # this is no id, and a price or a score may well differ by arm
    sizes, counts = np.unique(groups["len"].to_numpy(), return_counts=True)
    shares = arms.unique_counts().to_numpy() / len(arms)
    expected = counts @ (1 - (shares[:, None] ** sizes).sum(axis=0))
    return bool(expected >= FEWEST_EXPECTED and groups["mixed"].sum() < MIXED_SHARE * expected)
