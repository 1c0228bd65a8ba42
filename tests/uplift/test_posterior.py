import numpy as np
import polars as pl
import pytest
import torch
from scipy.stats import norm

from benchmarks import uplift_posterior
from benchmarks.uplift_driver import DirectRun, trial_config
from hedgerank.core.batches import FieldSlots
from hedgerank.signals.uplift.posterior.basis import TermKind
from hedgerank.signals.uplift.posterior.gate import EffectTest, harm_is_credible
from hedgerank.signals.uplift.posterior.selection import choose_tags
from hedgerank.signals.uplift.posterior.sums import BlockSums
from hedgerank.simulation import trial

TIMED = {"log": {"time": "time"}}
ITEMS = {"log": {"item": "widget", "time": "time"}}


def findings(model):
    return model.scorer.snapshot.manifest["signals"]["uplift"]["findings"]


def with_effect(log, effect):
    """The log with new sales, whose chance is 0.5 plus an effect if the row is shown."""
    luck = pl.Series(np.random.default_rng(log["time"][0]).random(len(log)))
    return log.with_columns(truth=effect).with_columns(
        sold=(luck < 0.5 + pl.col("is_shown") * pl.col("truth")).cast(int)
    )


def test_the_columns_agree_with_each_other(grouped, later):
    scored = grouped.score(later)
    p_harm = scored["uplift.p_harm"].to_numpy()
    np.testing.assert_allclose(p_harm, norm.cdf(-scored["uplift"] / scored["uplift.sd"]), atol=1e-5)
    assert (scored["uplift.suppress"] == (p_harm > 0.7)).all()


def test_it_finds_most_of_the_gain_at_95_to_5():
    assert uplift_posterior.in_file("linear", "revenue", seed=0)[0].of_best > 0.65


def test_fewer_but_larger_orders_are_left_alone(fit, log, later):
    halved = pl.col("sold") * ((pl.col("is_shown") == 0) | (pl.col("user") % 2 == 0))
    orders = with_effect(log, pl.lit(0.0)).with_columns(sold=halved)
    orders = orders.with_columns(revenue=pl.col("sold") * (10 + 15 * pl.col("is_shown")))
    assert fit(orders).score(later)["uplift.suppress"].all()
    scored = fit(orders, reward="revenue").score(later)
    assert not scored["uplift.suppress"].any()
    assert scored["uplift"].mean() == pytest.approx(0.25 * 25 - 0.5 * 10, abs=0.7)


def test_a_little_harm_beside_much_help_is_believed_only_of_a_whole_category():
    uplift, p_harm = np.repeat([[1, -1], [0, 0.99]], [980, 20], axis=1)
    harmed, reward = uplift < 0, np.full(1000, 3)
    assert not harm_is_credible(uplift, reward, p_harm, np.array([np.arange(1000) > 900]))
    assert harm_is_credible(uplift, reward, p_harm, np.array([harmed]))
    assert harm_is_credible(np.where(harmed, -5, 1), reward, p_harm, np.zeros((0, 1000), bool))


def test_the_gate_seldom_opens_when_a_few_users_have_most_rows():
    runs = [uplift_posterior.false_alarm(n, days=2, heavy=200, reward="revenue") for n in range(20)]
    assert sum(runs) <= 1


def test_without_the_gate_it_acts_on_weaker_evidence(fit, strong, later, said):
    log = strong(600, effect=0.06)
    gated, free = (fit(log, gate=gate) for gate in (True, False))
    assert not gated.score(later)["uplift.suppress"].any()
    assert "more rows" in said(gated.inspect())
    assert free.score(later)["uplift.suppress"].any()
    assert "The gate is off" in said(free.inspect())


def test_inspect_says_what_is_withheld_and_what_that_gains(grouped, later, said):
    scored, report = grouped.score(later), grouped.inspect()
    overall = report["uplift"].tables["withheld"].row(0, named=True)
    assert overall["share"] == pytest.approx(scored["uplift.suppress"].mean(), abs=0.03)
    gain = -(scored["truth"] * scored["uplift.suppress"]).mean()
    assert overall["gain"] == pytest.approx(gain, rel=0.25)
    assert "depends most on x (100% of the rows in its lowest quarter" in said(report)


def test_repeating_a_page_adds_no_evidence(fit, strong):
    pages = strong(1500, effect=0.15).with_row_index("page")
    once, repeated = (
        findings(fit(pl.concat([pages] * times), {"log": {"request": "page"}}))["log_e_value"]
        for times in (1, 5)
    )
    assert repeated == pytest.approx(once, rel=0.35)


def test_a_reward_that_is_never_zero_shows_its_effect_in_its_own_units(fit, log, later):
    seconds = 100 + 50 * pl.col("is_shown") * pl.col("truth") + 5 * pl.col("paired").mul(1e4).sin()
    scored = fit(log.with_columns(seconds=seconds), reward="seconds").score(later)
    assert scored.filter(pl.col("x") < -0.5)["uplift"].mean() == pytest.approx(-15, rel=0.2)


def test_weights_make_up_for_unrewarded_rows_that_were_left_out(fit, strong, later):
    thinned = strong(8000).filter((pl.col("sold") == 1) | (pl.col("user") % 5 == 0))
    scored = fit(thinned, {"log": {"weight": "5 - 4 * sold"}}).score(later)
    assert scored["uplift.if_shown"].mean() == pytest.approx(0.5, abs=0.05)
    assert scored.filter(pl.col("x") < -0.5)["uplift"].mean() == pytest.approx(-0.3, abs=0.08)


def test_an_item_that_arrives_later_gets_an_effect_of_its_own_in_one_slot(fit, strong, later):
    harm = -0.4 * ((pl.col("widget") == 9) & (pl.col("slot") == "top")).cast(float)
    model = fit(strong(effect=0), ITEMS)
    arrived = pl.col("widget").replace(0, 9)
    model.update(with_effect(strong(8000, day=1).with_columns(arrived), harm))
    scored = model.score(with_effect(later.with_columns(arrived), harm))
    assert scored.filter(pl.col("truth") < 0)["uplift.suppress"].all()
    assert scored.filter(pl.col("truth") == 0)["uplift"].abs().mean() < 0.05
    unseen = model.score(later.with_columns(widget=77))
    assert unseen["uplift.sd"].mean() > 1.2 * scored["uplift.sd"].mean()


def test_by_the_item_each_item_has_its_own_slope_on_a_number(fit, log, later):
    effect = 0.4 * pl.col("x").tanh() * (1 - 2 * (pl.col("widget") % 2))
    scored = fit(with_effect(log, effect), ITEMS, by="widget").score(with_effect(later, effect))
    assert scored.select(pl.corr("uplift", "truth")).item() > 0.8


def test_an_id_does_not_inherit_the_effect_of_an_evicted_one(fit, log, strong, later):
    harm = pl.when(slot="top").then(-0.4).otherwise(0.4)
    features = {"features": {"categorical": ["slot"], "max_ids": 2}}
    model = fit(with_effect(log, harm), TIMED | features)
    renamed = pl.col("slot") + " 2"
    model.update(strong(day=1, effect=0).with_columns(renamed))
    assert model.score(later.with_columns(renamed))["uplift"].abs().max() < 0.06


def test_the_saved_state_does_not_grow_with_the_rows(fit, strong):
    def saved(rows):
        arrays = fit(strong(rows)).scorer.snapshot.arrays
        return sum(array.nbytes for name, array in arrays.items() if "uplift" in name)

    assert saved(12_000) == saved(30_000)


def test_with_no_time_the_window_is_counted_in_rows(fit, log, strong, later):
    model = fit(log, window_rows=3000)
    model.update(strong(seed=7, effect=0))
    assert findings(model)["rows"] == 4000
    assert not model.score(later)["uplift.suppress"].any()


@pytest.mark.parametrize("seed", range(3))
def test_the_sums_follow_their_terms_and_blocks(seed):
    rng, sums = np.random.default_rng(seed), BlockSums(1, sketches=1)
    terms = rng.standard_normal((2, 50, 6)).astype(np.float32)
    scores, information = rng.random((2, 2, 50))
    sums.rearrange(np.full(6, -1))
    for block in (1, 0):
        rows = {"terms": terms[block], "scores": scores[[block]], "information": information[block]}
        sums.add(sums.place_of(block), 0, **rows, draws=rng.random(50))
    sources = rng.permutation([-1, *range(6)])[:5]
    sums.rearrange(sources)
    sums.keep(sums.blocks == 1)
    kept, totals = terms[1][:, sources] * (sources >= 0), sums.totals(0)
    np.testing.assert_allclose(totals.score, scores[1] @ kept, atol=1e-4)
    np.testing.assert_allclose(totals.information, (kept.T * information[1]) @ kept, atol=1e-4)


def test_the_rows_that_the_gate_asks_for_would_open_it():
    def gate(growth):
        sums, rows = BlockSums(1, sketches=1), round(1000 * growth)
        ones = np.ones(rows)
        rows = {"terms": np.ones((rows, 1), np.float32), "draws": np.arange(rows) / rows}
        sums.add(sums.place_of(0), 0, **rows, scores=ones[None] / 150, information=ones / 100)
        return EffectTest([sums.totals(0)], np.zeros(1, int))

    growth = gate(1).growth_needed(0.05)
    assert gate(growth / 2).log_e_value() < np.log(20) < gate(growth).log_e_value()


def test_a_frequent_tag_keeps_its_place_until_a_far_more_frequent_one_comes():
    current = np.arange(1, 33)
    tags = np.repeat(np.arange(1, 35), [40] * 31 + [20, 39, 41])
    assert choose_tags(current, tags).tolist() == [*range(1, 32), 34]


def test_scoring_by_lookup_agrees_with_the_posterior_in_full():
    log = trial(30_000, reward="revenue", shape="non-linear").with_columns(propensity=0.5)
    run = DirectRun(trial_config(log.columns, by="slot"))
    run.learn(log, 0)
    learner, rows = run.signal.learner, run.encode(log[:2000])
    known, terms = learner.coefficients(), learner.term_values(rows)
    places = learner.tables["places"].read(FieldSlots(slots=rows["slots"], tags=rows["tags"]))
    slots, numbers = (torch.from_numpy(rows[name]) for name in ("slots", "numbers"))
    linear, (variance,) = learner.predictor(slots, numbers, None, places)
    np.testing.assert_allclose(linear, terms @ known.weights, atol=1e-5)
    one_hot = np.isin(known.terms[:, 0], [TermKind.CATEGORY, TermKind.CROSS])
    complete = terms[:, one_hot].sum(axis=1) == len(set(known.families[one_hot]))
    ratio = np.sqrt(variance.numpy() / np.vecdot(terms @ known.covariances[0], terms))
    assert np.quantile(np.abs(ratio[complete] - 1), 0.9) < 0.1
    assert ratio[~complete].mean() > 1


@pytest.mark.parametrize("kind", ["amount", "real"])
def test_a_constant_reward_is_predicted_and_shows_no_effect(fit, log, later, kind):
    features = {"features": {"numeric": ["x"]}}
    scored = fit(log.with_columns(sold=3.0), features, kinds={"sold": kind}).score(later)
    np.testing.assert_allclose(scored["uplift.if_shown"], 3, rtol=0.01)
    assert not scored["uplift.suppress"].any()
