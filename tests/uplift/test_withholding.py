import numpy as np
import pytest

from hedgerank.policy.policy import Policy
from hedgerank.policy.withholding import NEVER, Flips, ramp_demand
from hedgerank.scoring.ranking import Decider


def chances(p_harm, threshold, **options):
    """The chance of being withheld that is logged, and what was drawn."""
    columns = {"uplift.p_harm": p_harm, "uplift.threshold": np.full(len(p_harm), threshold, "f")}
    flips = Flips(top=None, rng=np.random.default_rng(0), **options)
    withheld, propensity = flips.apply(p_harm > 0.7, np.arange(len(p_harm)), columns)
    return 1 - propensity, withheld


def test_behind_an_open_gate_the_chance_follows_the_ramp_and_is_the_one_drawn():
    p_harm = np.repeat([0.1, 0.6, 0.7, 0.99], 5000)
    logged, withheld = (each.reshape(4, -1) for each in chances(p_harm, -1, chance=0.05))
    assert logged[:, 0] == pytest.approx([0.02, 0.25, 0.5, 0.95])
    assert withheld.mean(1) == pytest.approx(logged[:, 0], abs=0.02)


@pytest.mark.parametrize("budget", [0.01, 0.05, 0.2])
@pytest.mark.parametrize("highest", [0.4, 0.55, 1])
def test_behind_a_shut_gate_only_the_budget_is_withheld(budget, highest):
    p_harm = np.linspace(0.2, highest, 1000)
    logged, _ = chances(p_harm, NEVER, chance=budget, demand=ramp_demand(p_harm))
    assert 0.95 * budget < logged.mean() < budget + 1e-9
    assert 0 < logged.min() <= logged.max() <= 0.5
    assert (np.diff(logged) >= 0).all()


def test_a_model_tells_the_flips_how_much_its_ramp_asks_for(fit, log, later):
    sections = {"log": {"item": "widget"}, "policy": {"steps": [{"do": "suppress"}]}}
    model = fit(log, sections, alpha=1e-200)
    flips = Flips(chance=0.05, top=None, rng=np.random.default_rng(0))
    candidates = later.select("widget", "slot", "x", "other").to_dicts()
    withheld = 1 - Decider(model.scorer).answer(None, candidates, flips=flips).ranking.propensity
    assert withheld.mean() == pytest.approx(0.05, abs=0.003)
    assert withheld[later["x"] < -0.5].min() > 3 * withheld[later["x"] > 0.5].max()


def test_an_unseen_group_loses_only_the_budget_though_the_gate_is_open(grouped, later):
    flips = Flips(chance=0.05, top=None, rng=np.random.default_rng(0))
    candidates = later.select("widget", "x", "other").to_dicts()
    ranking = Decider(grouped.scorer).answer(None, candidates, {"slot": "new"}, flips).ranking
    assert 1 - ranking.propensity.mean() == pytest.approx(0.05, abs=0.01)


def test_requests_decided_together_keep_their_chances_beside_drop_and_pin(grouped):
    steps = [
        {"do": "suppress"},
        {"do": "drop", "when": {"widget": 0}},
        {"do": "pin", "when": {"widget": 3}, "at": 1},
    ]
    decider = Decider(grouped.scorer, Policy.read({"value": {"other": 1}, "steps": steps}))
    pages = {(0, 1, 2, 3): (1, -1, 1, 1), (3, 2): (-1, 1)}  # the widgets, and x for each
    asked = []
    for widgets, xs in pages.items():
        pairs = enumerate(zip(widgets, xs, strict=True))
        candidates = [{"widget": widget, "x": x, "other": -n / 4} for n, (widget, x) in pairs]
        request = decider.request(None, candidates, {"slot": "top"})
        asked.append((request, decider.scorer.score(request.rows)))
    flips = Flips(chance=0.05, top=2, rng=np.random.default_rng(0))
    answers = decider.decide_together(asked * 500, flips)
    for page, expected in enumerate([[np.nan, 0.05, np.nan, 0.98], [0.05, 0.98]]):
        rankings, drawn = [each.ranking for each in answers[page::2]], ~np.isnan(expected)
        np.testing.assert_allclose([each.propensity for each in rankings], [expected] * 500)
        returned = np.array([np.isin(range(len(drawn)), each.order[:2]) for each in rankings])
        assert (returned != [each.withheld for each in rankings])[:, drawn].all()
        np.testing.assert_allclose(returned.mean(0)[drawn], np.array(expected)[drawn], atol=0.03)
