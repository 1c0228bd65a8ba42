"""Logs that are well formed, but would quietly spoil a model."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import hedgerank
from hedgerank import DataError, RefusedError
from hedgerank.core.saved import SavedArrays
from hedgerank.state.counters import Counters
from hedgerank.state.outcomes import Outcomes

YEAR = 365 * 86_400
FACTS = ["user.active_days", "activity", "item.age"]


@pytest.mark.parametrize("time", [pl.col("time") + YEAR, pl.col("time") - YEAR])
def test_a_few_rows_with_a_wrong_year_leave_ages_and_activity_alone(
    configure, base_model, past, today, impressions, time
):
    def facts(model):
        return model.score(impressions([7])).select(FACTS)

    def with_strays(rows, like):
        strays = like.filter(user_id="u0").head(5).with_columns(time=time.cast(pl.Int64))
        return pl.concat([rows, strays])

    fitted = hedgerank.fit(configure(), with_strays(past, past))
    assert facts(fitted).equals(facts(base_model))
    assert "nearest day: 5." in fitted.learned.notes[0]

    clean, spoiled = (hedgerank.Model(base_model.scorer.snapshot) for _ in range(2))
    clean.update(today)
    assert spoiled.update(with_strays(today, today)).rows == 505
    assert facts(spoiled).equals(facts(clean))


def test_files_that_overlap_each_other_are_not_learned_twice(configure, own_model, past, today):
    with pytest.raises(RefusedError, match=r"data frame 1: .* another file given with it"):
        own_model.update([today.head(400), today])
    with pytest.raises(RefusedError, match="another file given with it"):
        hedgerank.fit(configure(), [past, past.tail(300)])
    learned = own_model.update([today.head(200), today.tail(300), today], redelivered="skip")
    assert (learned.rows, learned.skipped_rows) == (500, 500)


def test_learned_rows_are_known_again_without_their_milliseconds(own_model, today):
    own_model.update(today.with_columns(time=pl.col("time") * 1000 + pl.int_range(pl.len())))
    with pytest.raises(RefusedError, match="already learned"):
        own_model.evaluate(today)
    with pytest.raises(RefusedError, match="already learned"):
        own_model.update(today)


def test_a_test_on_days_before_the_learned_ones_says_that_it_is_easy(base_model, today):
    earlier = today.with_columns(pl.col("time") - YEAR)
    findings = base_model.evaluate(earlier)["tasks"].findings
    assert "500 of 500 rows lie in or before periods" in findings[-1]


@pytest.mark.parametrize(
    ("ids", "cause"),
    [
        (pl.lit("7.10001E+18"), "a spreadsheet"),
        (pl.lit(7.1e18), "a floating-point type"),
        (pl.lit(2.0**25, pl.Float32), "a floating-point type"),
    ],
)
def test_ids_that_have_lost_digits_are_refused(base_model, today, ids, cause):
    with pytest.raises(DataError, match=f'row 1: column "user_id" .* lost in {cause}'):
        base_model.score(today.with_columns(user_id=ids))


@pytest.mark.parametrize(("label", "task"), [("seconds", "watch"), ("rating", "stars")])
def test_one_absurd_label_moves_no_prediction_far(base_model, impressions, label, task):
    today = impressions([6], rows=5000)
    absurd = pl.when(pl.int_range(pl.len()) == 0).then(1.79e9).otherwise(label).alias(label)
    scores = []
    for rows in (today, today.with_columns(absurd)):
        model = hedgerank.Model(base_model.scorer.snapshot)
        model.update(rows)
        scores.append(model.score(today)[task])
    assert (scores[1] - scores[0]).abs().mean() < 0.4 * scores[0].std()


def test_large_amounts_that_recur_count_in_full_and_a_lone_one_does_not():
    def mean(day):
        counters = Counters(["amount"], [], [], SavedArrays())
        for number in range(10):
            labels = day(number)[:, None]
            fields = {"labels": labels, "learned": labels * np.nan, "weight": np.ones(3000)}
            counters.note(replace(Outcomes.none(0, 0, 0, 1), **fields))
            counters.close()
        weight, total, _ = counters.moments[:, 0]
        return total / weight

    row = np.arange(3000)
    assert mean(lambda _: np.where(row < 15, 50, 0.002)) == pytest.approx(0.25, rel=0.11)
    assert mean(lambda n: 10.0 * (row < 9) + 1e7 * (n == 7) * (row == 0)) < 0.035


def test_files_with_no_time_of_day_may_share_users_and_items(configure, impressions):
    dated = pl.col("time") // 86_400 * 86_400
    files = [
        impressions(range(2), seed=tab)
        .with_columns(dated, tab=tab)
        .unique(["time", "user_id", "item_id"])
        for tab in (0, 1)
    ]
    assert hedgerank.fit(configure(), files).learned.rows == sum(map(len, files))
