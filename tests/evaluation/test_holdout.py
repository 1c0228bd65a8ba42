"""`fit` with a holdout gives a verdict on rows that the model had not learned, then learns them."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import hedgerank
from hedgerank import ConfigError, DataError
from hedgerank.config import Config
from hedgerank.evaluation.split import HoldoutSize, LogSplit
from hedgerank.features.encoder import Encoder
from hedgerank.features.reading import TableRows, open_log

DAY = 86_400


def split(settings, log, holdout):
    """The times, in seconds, and the requests on either side."""
    config = Config.read(settings)
    parser, sources = (
        Encoder(config, {"described": {}}).parser,
        [TableRows(source) for source in open_log(config, log)],
    )
    with LogSplit(config, sources, HoldoutSize.parse(holdout, config), ()) as parts:
        sides = [
            [rows for side in parts.sides(sources, held_out=end) for rows in side.logged(parser)]
            for end in (False, True)
        ]
    start, end = (side[0].concat(side) for side in sides)
    return SimpleNamespace(start=start, end=end)


def test_the_verdict_is_that_of_evaluate_and_the_model_that_of_update(
    base_model, own_model, configure, past, today, command, write_toml
):
    pl.concat([today, past]).write_parquet("log.parquet")
    write_toml("config.toml", configure(log={"path": "log.parquet"}))
    words = ["--holdout", "1d", "--baseline", "chance", "--report", "page.html", "--threads", "1"]
    printed = command.json("fit", "config.toml", "--out", "model", *words)
    expected = base_model.evaluate(today, baseline="chance").to_dict()
    assert printed["rows"] == 3500
    assert printed["verdict"]["summary"] == expected["verdict"]["summary"]
    assert printed["baselines"]["differences"][0] == pytest.approx(
        expected["baselines"]["differences"][0]
    )
    assert "the rows since 2024-01-07" in Path("page.html").read_text()
    own_model.update(today, threads=1)
    model = hedgerank.load("model")
    assert model.score(today)["click"].to_list() == pytest.approx(own_model.score(today)["click"])
    assert model.update("log.parquet").skipped_rows == 3500


@pytest.mark.parametrize(("holdout", "days"), [("2d", 2), ("48h", 2), (0.3, 2), ("15%", 1)])
def test_whole_days_are_held_out(configure, past, holdout, days):
    parts = split(configure(), list(past.reverse().iter_slices(700)), holdout)
    assert (len(parts.start), len(parts.end)) == (3000 - 500 * days, 500 * days)
    assert parts.start.time.max() < parts.end.time.min()


def test_dates_alone_and_a_row_from_the_future_do_not_move_the_cut(configure, past):
    dates = past.with_columns(pl.col("time") // DAY * DAY)
    stray = dates.head(1).with_columns(pl.col("time") + 200 * DAY)
    assert len(split(configure(), pl.concat([dates, stray]), "2d").end) == 1001


def test_a_day_is_cut_in_two_if_no_whole_one_comes_near(configure, today):
    parts = split(configure(), today, 0.2)
    assert len(parts.end) == pytest.approx(100, abs=1)
    assert parts.start.time.max() < parts.end.time.min()


def test_with_no_time_whole_requests_are_held_out_at_random(configure, past):
    settings = configure(log={"time": None})
    parts = split(settings, past, 0.2)
    assert len(parts.end) == pytest.approx(600, rel=0.25)
    assert not np.isin(parts.end.request_id, parts.start.request_id).any()
    model = hedgerank.fit(settings, past, holdout=0.2, threads=1)
    assert model.evaluation["tasks"].tables["metrics"]["rows"][0] == len(parts.end)
    assert model.update(past).skipped_rows == 3000


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"holdout": "3"}, ConfigError, "is no holdout"),
        ({"holdout": "0d"}, ConfigError, "is no holdout"),
        ({"holdout": "1w"}, DataError, r"spans 5\.9\d days, .* no rows to learn from"),
        ({"holdout": "1d", "baseline": "chanse"}, DataError, 'mean "chance"'),
        ({"baseline": "chance"}, ConfigError, "compared on a holdout"),
    ],
)
def test_a_holdout_that_cannot_work_is_refused_before_any_training(
    configure, past, options, error, message
):
    with pytest.raises(error, match=message):
        hedgerank.fit(configure(), past, **options)
