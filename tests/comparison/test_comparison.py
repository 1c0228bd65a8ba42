"""`evaluate` with other policies: what each would show, and what each would earn."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import hedgerank
from benchmarks.off_policy import OTHER, Population
from hedgerank.core.errors import ConfigError, DataError, RefusedError
from hedgerank.evaluation import sampling
from hedgerank.io import spool


def compare(video, log=None, **options):
    usual = {"policies": {"other": OTHER}, "candidates": video.candidates, "threads": 1}
    return video.model.evaluate(video.log if log is None else log, **usual | options)


def estimate(report, policy, estimator="ips"):
    table = report["policy.reward"].tables["estimates"]
    return table.filter(policy=policy, estimator=estimator).row(0, named=True)


def said(report):
    return " ".join(report["policy.reward"].findings)


def by_hand(log, ranked, reward="is_click"):
    chosen = ranked.select("request_id", "video_id", position=pl.col("rank") - 1)
    same = log.join(chosen, ["request_id", "video_id", "position"], how="semi")
    return (same[reward] / same["propensity"]).sum() / len(log)


@pytest.fixture(scope="module")
def report(video):
    return compare(video)


def test_intervals_cover_the_platforms_truth(video):
    population = Population(video.world.copy(), video.model)
    found = pl.concat(population.run(1000, seed) for seed in range(2))
    assert found.filter(pl.col("truth").is_between("low", "high")).height >= 0.85 * len(found)


def test_the_estimate_weights_the_places_where_rank_agrees_with_the_log(video, report):
    ranked = video.model.rank(video.candidates, policy=OTHER)
    assert estimate(report, "other")["value"] == pytest.approx(by_hand(video.log, ranked))
    assert estimate(report, "logged")["value"] == pytest.approx(video.log["is_click"].mean())
    gap = report["policy.reward"].tables["differences"].filter(policy="other", estimator="ips")
    own = estimate(report, "model")["value"]
    assert gap["value"].item() == pytest.approx(estimate(report, "other")["value"] - own)


def test_exposure_is_that_of_ranks_top_places(video, report):
    tops = [video.model.rank(video.candidates, policy=p, top=4) for p in (None, OTHER)]
    tables = report["policy.exposure"].tables
    longest = tables["length"].row(-1, named=True)
    edge = float(longest["length"].split()[0].replace(",", ""))
    before, after = (top.filter(pl.col("duration_ms") >= edge) for top in tops)
    views, watch = len(after) / len(before) - 1, after["watch"].sum() / before["watch"].sum() - 1
    assert views > 0.1
    assert longest["views_lift_pct"] == pytest.approx(100 * views)
    assert longest["efficiency"] == pytest.approx(watch / views, rel=1e-4)
    young = tables["item_age"].filter(item_age="under 2", policy="other")["share_pct"].item()
    assert young == pytest.approx(100 * (tops[1]["item.age"] < 2).mean())
    assert tables["activity"].filter(policy="other")["views"].sum() == len(tops[1])


def test_categories_go_by_their_names_or_else_by_an_item(video, report):
    items = video.world.items().select("video_id", "category")
    named = compare(video, video.log.join(items, "video_id"))["policy.exposure"].tables["category"]
    assert set(named["category"]) == set(items["category"])
    unnamed = report["policy.exposure"].tables["category"]["category"]
    assert list(items["category"][unnamed.str.strip_prefix("like ").cast(int)]) == list(
        named["category"]
    )


def test_scattered_candidates_on_disk_and_positions_from_one_change_nothing(
    video, report, monkeypatch
):
    monkeypatch.setattr(spool, "GROUPED_ROWS", 2048)
    scattered = video.candidates.sample(fraction=1, shuffle=True, seed=0)
    log = video.log.with_columns(pl.col("position") + 1)
    found = compare(video, log, candidates=list(scattered.iter_slices(3000)))
    for name, table in report["policy.reward"].tables.items():
        assert_frame_equal(found["policy.reward"].tables[name], table)


def test_request_ids_that_start_again_for_each_user_are_kept_apart(video, report):
    again = pl.col("request_id").rank("dense").over("user_id")
    log, candidates = video.log.with_columns(again), video.candidates.with_columns(again)
    assert log["request_id"].n_unique() < 100
    found = compare(video, log, candidates=candidates)
    for section, table in [("policy.lift", "lifts"), ("tasks", "metrics")]:
        assert_frame_equal(found[section].tables[table], report[section].tables[table])
    alone = compare(video, log, candidates=None)["policy.exposure"].findings[0]
    assert f"of {video.log['request_id'].n_unique():,} requests" in alone


def test_the_attention_curve_is_read_off_the_log(video):
    noticed = 1 / (1 + pl.col("position"))  # on top of the platform's own 1 / (1 + 0.08 position)
    draws = np.random.default_rng(0).random(len(video.log))
    log = video.log.with_columns(pl.col("is_click") * (noticed > draws))
    curve = compare(video, log)["policy.lift"].tables["attention"].filter(reward="click")
    truth = [1 / (1 + position) / (1 + 0.08 * position) for position in range(4)]
    assert curve["attention"].to_list() == pytest.approx(truth, abs=0.15)  # 3 standard errors


def test_without_propensities_policies_are_compared_on_the_logged_lists(video):
    log = video.log.drop("propensity").with_columns(position=0)
    report = compare(video, log, candidates=None)
    own, other = (video.model.rank(log, policy=p, top=2)["is_click"].sum() for p in (None, OTHER))
    lift = report["policy.lift"].tables["lifts"].filter(reward="click")["lift_pct"].item()
    assert lift == pytest.approx(100 * (other / own - 1))
    assert f'Policy "other" changes click by {lift:+.1f}%' in report.verdict.summary
    assert "cannot show what items that were never shown" in report.verdict.warnings[0]


def test_a_huge_log_is_sampled_by_user_with_all_their_candidates(video, monkeypatch):
    monkeypatch.setattr(sampling, "MOST_ROWS", len(video.log) - 1)
    report = compare(video)
    assert "Left out" not in said(report)
    assert 0.5 < report["policy.reward"].tables["support"]["effective_rows"][0] / len(video.log) < 1
    assert np.isfinite(estimate(report, "other")["low"])


def test_a_place_that_a_policy_leaves_empty_earns_nothing(video):
    step = {"do": "filter", "signal": "click", "below": 1, "max_share": 0.75}
    short = {"value": {"click": 1.0}, "steps": [step]}
    ranked = video.model.rank(video.candidates, policy=short)
    assert ranked["rank"].max() == 2
    found = estimate(compare(video, policies=[short]), "policy 1")
    assert found["value"] == pytest.approx(by_hand(video.log, ranked))


def test_a_reward_may_be_an_expression(video):
    report = compare(video, reward="is_like + is_share")
    log = video.log.with_columns(both=pl.col("is_like") + pl.col("is_share"))
    expected = by_hand(log, video.model.rank(video.candidates), "both")
    assert estimate(report, "model")["value"] == pytest.approx(expected)


def test_a_policy_that_chooses_the_same_is_no_certain_tie(video):
    report = compare(video, policies={"same": {"value": {"click": 2.0}}})
    assert "No logged reward tells the two policies apart" in said(report)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda v: {"candidates": None}, "It needs each request's `candidates`"),
        (lambda v: {"candidates": v.log}, "the weights average"),
        (lambda v: {"candidates": v.candidates.gather_every(2)}, "not among their request's"),
        (lambda v: {"candidates": [v.candidates, v.candidates.head(3)]}, "3 candidates are in"),
        (lambda v: {"log": v.log.drop("propensity")}, "and a `propensity`"),
        (lambda v: {"log": v.log.with_columns(propensity=1)}, "never takes"),
        (lambda v: {"log": v.log.with_columns(position=0)}, "two rows for one position"),
        (lambda v: {"log": v.log.head(400)}, "effective sample size"),
    ],
)
def test_a_log_that_cannot_tell_gives_exposure_and_a_reason(video, change, reason):
    report = compare(video, **change(video))
    assert reason in said(report)
    if report["policy.reward"].tables:
        assert np.isnan(estimate(report, "other")["value"])
    assert len(report["policy.exposure"].tables["overall"]) == 2


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda v: {"policies": {"b": {"value": {"clik": 1}}}}, ConfigError, '"b": .*"click"'),
        (lambda v: {"policies": {"model": OTHER}}, ConfigError, "is taken"),
        (lambda v: {"length": "duration"}, ConfigError, 'mean "duration_ms"'),
        (lambda v: {"top": 0}, ConfigError, "at least 1"),
        (lambda v: {"propensity": "chance"}, DataError, 'no column "chance"'),
        (lambda v: {"log": v.log.with_columns(propensity=2)}, DataError, "from 0 to 1"),
        (lambda v: {"candidates": v.candidates.drop("request_id")}, DataError, "by their request"),
        (lambda v: {"candidates": v.candidates.with_columns(request_id=-1)}, DataError, "No cand"),
        (lambda v: {"candidates": v.world.items()}, RefusedError, '"source" depends on the item'),
    ],
)
def test_bad_input_is_named(video, change, error, message):
    with pytest.raises(error, match=message):
        compare(video, **change(video))


def bandit(rows, seed):
    """One of six items at random. Item i is clicked with chance i / 10, or 0.9 if it suits."""
    rng = np.random.default_rng(seed)
    item, taste = rng.integers(6, size=(2, rows))
    click = rng.random(rows) < np.where(item == taste, 0.9, item / 10)
    columns = {"item": item, "taste": taste, "size": item, "clicked": click, "propensity": 1 / 6}
    return pl.DataFrame(columns).with_columns(count=1.0)


def test_a_catalogue_is_offered_to_every_row_and_weights_undo_thinning(command, write_toml):
    config = {
        "log": {"item": "item", "weight": "count"},
        "features": {"categorical": ["taste"], "numeric": ["size"], "of_item": ["size"]},
        "tasks": {"click": {"label": "clicked"}},
    }
    hedgerank.fit(config, bandit(3000, 0), threads=1).save("model")
    log = bandit(30_000, 1).with_columns(count=pl.when("clicked").then(1).otherwise(3))
    log.filter(pl.col("clicked") | (pl.int_range(pl.len()) % 3 == 0)).write_csv("log.csv")
    pl.DataFrame({"item": range(6)}).write_csv("items.csv")
    write_toml("largest.toml", {"value": {"size": 1.0}})
    write_toml("smallest.toml", {"policy": {"value": {"size": -1.0}}})
    words = "--policy largest.toml --policy smallest.toml --candidates items.csv --report page.html"
    rows = command.json("evaluate", "model", "log.csv", *words.split())["policy.reward"][
        "estimates"
    ]
    truth = {"largest": (0.9 + 5 * 0.5) / 6, "smallest": 0.9 / 6}
    found = [row for row in rows if row["policy"] in truth]
    assert len(found) == 6
    for row in found:
        assert row["value"] == pytest.approx(truth[row["policy"]], abs=0.03)


def test_one_policy_may_weigh_a_field_that_another_matches(video):
    candidates = video.candidates.with_columns(promoted=pl.col("video_id") % 3)
    weighs = {"value": {"click": 1.0, "promoted": 0.01}}
    pins = {"steps": [{"do": "pin", "when": {"promoted": "1"}, "at": 1}]}

    def lifts(**policies):
        report = compare(video, policies=policies, candidates=candidates)
        return report["policy.lift"].tables["lifts"].sort("policy", "reward")

    apart = pl.concat([lifts(pins=pins), lifts(weighs=weighs)])
    assert_frame_equal(lifts(weighs=weighs, pins=pins), apart)
    assert_frame_equal(lifts(pins=pins, weighs=weighs), apart)


def test_the_verdict_names_a_policy_that_gets_no_estimate(video):
    report = compare(video, policies={"none": {"steps": [{"do": "drop", "where": "TRUE"}]}})
    assert any('No estimate for "none"' in warning for warning in report.verdict.warnings)
