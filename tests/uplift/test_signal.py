import json
import re
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import hedgerank
from benchmarks.datasets import EXAMPLES
from hedgerank.core.errors import DataError
from hedgerank.core.keys import keys_of
from hedgerank.core.schema import read_settings
from hedgerank.policy.withholding import NEVER

TIMED = {"log": {"time": "time"}}
BOTH = ["posterior", "certified"]


def window(model):
    arrays = model.scorer.snapshot.arrays
    return {name.rpartition(".")[2]: a for name, a in arrays.items() if ".window." in name}


@pytest.mark.parametrize("rule", BOTH)
def test_a_small_trial_with_no_tasks_ids_or_time_finds_the_harm(fit, log, later, rule):
    scored = fit(log, rule=rule).score(later)
    harmful, helpful = scored.filter(pl.col("x") < -0.5), scored.filter(pl.col("x") > 0.5)
    assert harmful["uplift.suppress"].mean() > 0.9
    assert helpful["uplift.suppress"].mean() < 0.02
    assert harmful["uplift.if_shown"].mean() == pytest.approx(0.2, abs=0.08)
    assert helpful["uplift.if_shown"].mean() == pytest.approx(0.8, abs=0.08)
    assert scored["uplift.suppress"].equals(scored["uplift"] < scored["uplift.threshold"])


@pytest.mark.parametrize(
    "options", [{}, {"rule": "zero"}, {"rule": "zero", "learner": "two-model", "hidden": [32]}]
)
def test_rewards_of_every_kind_are_weighted_and_added(fit, strong, later, options):
    log = strong(8000).with_columns(profit=pl.col("revenue") - 30)
    reward = {"sold": 10, "revenue": 0.5, "profit": 0.25}
    kinds = {"sold": "binary", "profit": "real"}
    scored = fit(log, reward=reward, kinds=kinds, **options).score(later)
    helpful = scored.filter(pl.col("x") > 0.5)
    assert helpful["uplift"].mean() == pytest.approx(0.3 * 40, rel=0.35)
    assert helpful["uplift.if_shown"].mean() == pytest.approx(0.8 * 40 - 7.5, rel=0.2)


@pytest.mark.parametrize("rule", BOTH)
def test_a_propensity_that_follows_the_features_misleads_nothing(fit, strong, later, rule):
    rare, common = strong(12_000, shown=0.1, effect=0), strong(12_000, 1, shown=0.9, effect=0)
    log = pl.concat(
        [
            rare.filter(pl.col("x") > 0),
            common.filter(pl.col("x") < 0).with_columns(pl.col("sold") * (pl.col("other") > 1)),
        ]
    )
    scored = fit(log, rule=rule).score(later)
    assert abs(scored["uplift"].mean()) < 0.04
    assert not scored["uplift.suppress"].any()


def test_an_unseen_group_is_never_suppressed(grouped, later):
    scored = grouped.score(later.with_columns(slot=pl.lit("new")))
    assert scored["uplift"].min() < -0.2
    assert not scored["uplift.suppress"].any()
    assert (scored["uplift.threshold"] == np.float32(NEVER)).all()


@pytest.mark.parametrize("rule", [*BOTH, "coco-1-beta"])
def test_a_group_with_one_arm_is_never_suppressed(fit, log, strong, later, said, rule):
    lone = strong(60, 5, shown=0.999).with_columns(slot=pl.lit("lone"))
    model = fit(pl.concat([log, lone]), by="slot", rule=rule)
    assert model.score(later)["uplift.suppress"].any()
    assert not model.score(later.with_columns(slot=pl.lit("lone")))["uplift.suppress"].any()
    reason = "The window lacks a shown row, a withheld" if rule == "posterior" else "Every row was"
    assert f"where slot is lone. {reason}" in said(model.inspect())


@pytest.mark.parametrize("rule", [*BOTH, "coco-f-beta", "average"])
def test_a_dozen_rows_make_no_claim(fit, log, later, said, rule):
    model = fit(log[:12], rule=rule)
    scored = model.score(later)
    assert not scored["uplift.suppress"].any()
    assert np.isfinite(scored.select("^uplift.*$").to_numpy()).all()
    reason = "There" if rule == "posterior" else "Too little evidence"
    assert f"Nothing is suppressed. {reason}" in said(model.inspect())


def test_with_no_conversions_the_figures_are_nan_with_a_reason(fit, log, later):
    model = fit(log.with_columns(sold=0))
    section = model.evaluate(later.with_columns(sold=0))["uplift"]
    assert np.isnan(section.tables["ordering"]["qini"][0])
    assert "No row in either arm has a reward" in section.tables["ordering"]["note"][0]


@pytest.mark.parametrize("options", [{}, {"kinds": {"revenue": "real"}}, {"rule": "zero"}])
def test_one_absurd_reward_leaves_the_estimates_sound(fit, log, later, options):
    absurd = log.with_columns(log["revenue"].clone().scatter([0, 1, 2, 3], 1e15))
    scored = fit(absurd, reward="revenue", **options).score(later)
    assert 10 < scored["uplift.if_shown"].mean() < 40


def test_the_step_drops_harm_and_ranks_the_rest_by_the_reward_if_shown(grouped):
    candidates = [{"widget": n, "x": x} for n, x in enumerate([0.4, -1.5, 1.2])]
    ranked = grouped.rank(candidates, context={"slot": "top", "other": 0}, explain=True)
    assert [entry["item"] for entry in ranked] == [2, 0]
    assert ranked[0]["score"] == ranked[0]["signals"]["uplift.if_shown"]
    json.dumps(ranked, allow_nan=False)


def test_reports_name_the_groups_and_measure_the_gain(grouped, later, said):
    withheld = grouped.inspect()["uplift"].tables["withheld"]
    assert withheld["group"].to_list() == ["all", "côté", "top"]
    report, scored = grouped.evaluate(later), grouped.score(later)
    gains = report["uplift"].tables["suppression"]
    assert gains["group"].to_list() == ["all", "côté", "top"]
    assert (
        gains["low"][0] < -(scored["truth"] * scored["uplift.suppress"]).mean() < gains["high"][0]
    )
    assert "is better than a random one" in said(report)
    assert report["uplift"].tables["deciles"].height == 10
    json.dumps(report.to_dict(), allow_nan=False)


def test_rows_that_are_no_evidence_are_counted_and_left_out(fit, log, strong, said):
    certain = strong(500, 2, shown=1.0)
    unrewarded = strong(300, 3).with_columns(sold=pl.lit(None, pl.Int64))
    model = fit(pl.concat([log, certain, unrewarded]))
    assert f"holds {len(log):,} randomised rows" in said(model.inspect())
    assert "500 rows have a propensity of 0 or 1" in said(model.inspect())
    assert "300 rows lack a reward" in said(model.inspect())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"chance": 95}, "a number from 0 to 1"),
        ({"chance": 0.95}, "but their propensity says 95.0%"),
        ({"chance": 0.9999, "is_shown": 1}, "needs both arms"),
        ({"chance": 1, "is_shown": 1}, "No row was randomised"),
        ({"chance": 1}, "1 rules out withheld"),
        ({"sold": -1}, "Set its kind in `kinds`"),
    ],
)
def test_a_log_that_is_no_trial_is_refused_with_the_cause(fit, log, change, message):
    with pytest.raises(DataError, match=message):
        fit(log.with_columns(**change))


def test_an_update_with_one_broken_day_is_refused_and_changes_nothing(fit, log, strong):
    model = fit(log, TIMED)
    version, broken = model.version, strong(day=2).filter(pl.col("is_shown") == 1)
    with pytest.raises(DataError, match=r"100\.0% of .* were shown"):
        model.update(pl.concat([strong(day=1), broken, strong(day=3)]))
    assert model.version == version
    with pytest.raises(DataError, match="were shown"):
        model.evaluate(broken)


def test_rows_that_look_alike_fall_on_both_sides(fit, log):
    alike = log.with_columns(x=pl.col("x").sign(), other=0)
    rows = window(fit(alike, rule="zero"))
    x = rows["numbers"][:, 0]
    cell = rows["shown"] & (rows["rewards"][:, 0] == 1) & (x == x.max())
    assert rows["reserved"][cell].mean() == pytest.approx(0.5, abs=0.08)


def test_the_estimates_learn_nothing_from_reserved_units(fit, strong, later):
    log = strong().with_columns(is_shown=pl.col("user") % 2)
    model = fit(log, unit="user", rule="zero")
    rows = window(model)
    assert not set(rows["unit"][rows["reserved"]]) & set(rows["unit"][~rows["reserved"]])
    keys = keys_of(log["user"].cast(pl.String)).view(np.int64)
    reserved = pl.Series(np.isin(keys, rows["unit"][rows["reserved"]]))
    altered = log.with_columns(sold=pl.when(reserved).then(1 - pl.col("sold")).otherwise("sold"))
    again = fit(altered, unit="user", rule="zero")
    assert again.score(later)["uplift"].equals(model.score(later)["uplift"])


@pytest.mark.parametrize("rule", BOTH)
def test_harm_that_has_left_the_window_is_no_longer_suppressed(fit, log, strong, later, said, rule):
    model = fit(log, TIMED, window=3, rule=rule)
    assert model.score(later)["uplift.suppress"].any()
    model.update(strong(day=3, effect=0))
    assert "4,000 randomised rows" in said(model.inspect())
    assert not model.score(later)["uplift.suppress"].any()


def test_the_window_keeps_only_the_newest_rows(fit, strong):
    log = pl.concat(strong(day=day) for day in range(4))
    model = fit(log, TIMED, window_rows=5000, rule="zero")
    assert np.unique(window(model)["day"], return_counts=True)[1].tolist() == [1000, 4000]


@pytest.mark.parametrize("rule", BOTH)
def test_saving_between_updates_changes_nothing(fit, log, later, same_state, said, tmp_path, rule):
    model = fit(log, TIMED, by="slot", rule=rule)
    model.save(tmp_path / "model")
    loaded = hedgerank.load(tmp_path / "model")
    for each in (model, loaded):
        each.update(later, threads=1)
    same_state(model, loaded)
    assert "8,000 randomised rows" in said(model.inspect())


def test_a_new_group_does_not_inherit_the_threshold_of_an_evicted_one(fit, log, strong, later):
    features = {"numeric": ["x"], "max_ids": 2}
    model = fit(log, TIMED | {"features": features}, by="slot", rule="certified")
    model.update(strong(day=1, effect=0).with_columns(pl.col("slot") + " 2"))
    assert model.inspect()["uplift"].tables["thresholds"]["group"].to_list() == ["côté 2", "top 2"]
    assert not model.score(later.with_columns(pl.col("slot") + " 2"))["uplift.suppress"].any()


def test_withheld_rows_teach_the_ranker_nothing(fit, log, later):
    sections = {"log": {"item": "widget"}, "tasks": {"buy": {"label": "sold"}}}
    scored = fit(log, sections).score(later)
    other = log.with_columns(sold=pl.when(is_shown=1).then("sold").otherwise(1 - pl.col("sold")))
    assert fit(other, sections).score(later)["buy"].equals(scored["buy"])
    assert scored.unique("widget")["item.views"].sum() == log["is_shown"].sum()


def test_uplift_learns_from_tags(fit, log, later):
    tags = (
        pl.when(pl.col("x") > 0).then(pl.lit("a|good")).otherwise(pl.lit("a|b|bad")).alias("tags")
    )
    scored = fit(log.with_columns(tags), {"features": {"tags": ["tags"]}}).score(
        later.with_columns(tags)
    )
    assert scored["uplift.suppress"].equals(scored["x"] < 0)


def test_on_hillstrom_it_suppresses_only_with_the_arms_swapped(shared_data):
    config = read_settings(EXAMPLES / "uplift" / "hillstrom.toml", "config")[0]
    log = pl.read_csv(shared_data / "hillstrom" / "hillstrom.csv.gz")
    log = log.filter(pl.col("segment") != "Mens E-Mail")
    assert not hedgerank.fit(config, log).score(log)["uplift.suppress"].any()
    config["uplift"]["shown"] = "segment = 'No E-Mail'"
    assert hedgerank.fit(config, log).score(log)["uplift.suppress"].mean() > 0.4


def test_the_array_functions_load_neither_torch_nor_scipy():
    code = "import sys, hedgerank.signals.uplift; print({'torch', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_rows_of_one_request_count_as_one_piece_of_evidence(fit, strong, later):
    """Pages are withheld as a whole, and each is logged as four rows with the page's reward."""

    def pages(log):
        return pl.concat([log.with_row_index("page")] * 4)

    def margin(report, table, mean, bound):
        row = report["uplift"].tables[table].row(0, named=True)
        return row[mean] - row[bound]

    log = pages(strong(2000))
    sections = {"log": {"request": "page"}}
    model, told = (fit(log, sections, unit=unit, rule="certified") for unit in (None, "page"))
    certified = [margin(each.inspect(), "thresholds", "gain", "gain_low") for each in (model, told)]
    assert certified[0] == pytest.approx(certified[1]) != 0
    once, repeated = (model.evaluate(rows) for rows in (later.with_row_index("page"), pages(later)))
    assert margin(repeated, "ordering", "qini", "low") == pytest.approx(
        margin(once, "ordering", "qini", "low"), rel=0.01
    )


@pytest.mark.parametrize("shown", [0.5, 0.95])
@pytest.mark.parametrize(
    ("name", "giveaway"),
    [
        ("slot", pl.when(is_shown=1).then("slot").otherwise(pl.lit("control"))),
        ("other", pl.when(is_shown=1).then("other")),
        ("other", pl.col("is_shown") * (1 + pl.col("other").abs())),
    ],
)
def test_a_feature_that_gives_the_arm_away_is_refused(fit, strong, shown, name, giveaway):
    with pytest.raises(DataError, match=f'"{name}" tells which rows were shown'):
        fit(strong(shown=shown).with_columns(giveaway.alias(name)))


def test_the_certified_rule_asks_more_of_each_further_refresh(fit, strong, said):
    model = fit(strong(400, effect=0.3), TIMED, rule="certified", alpha=1e-30, window=2)
    needed = []
    for day in (0, 1, 5):
        if day:
            model.update(strong(400, day=day, effect=0.3))
        needed += re.findall(r"where ([\d.]+) are needed", said(model.inspect()))
    assert float(needed[0]) == float(needed[2]) < float(needed[1])
