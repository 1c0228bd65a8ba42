"""The mathematics, against closed forms and SciPy."""

import numpy as np
import pytest
import torch
from scipy import stats

from hedgerank.core.metrics import correlation
from hedgerank.evaluation.uncertainty.tracking import ranks, relative_aurc
from hedgerank.signals.uncertainty.priors import PaperPrior, RepeatsPrior, Targets
from hedgerank.signals.uncertainty.residuals import Residuals, originals
from hedgerank.signals.uncertainty.thresholds import RiskThresholds, cut
from hedgerank.signals.uncertainty.variance import fit_line


def tensors(**columns):
    given = {name: torch.tensor(values, dtype=torch.float64) for name, values in columns.items()}
    return Targets(**dict.fromkeys(Targets._fields) | given)


def test_for_equal_rows_the_default_prior_is_the_beta_binomial():
    labels, p, precision = np.array([1, 0, 0, 1, 1, 0, 1.0]), 0.3, 4.0
    errors = Residuals.of("binary", labels, np.full(7, p), np.ones(7), 1.0)
    before = errors.by(np.ones(7, int)).earlier()
    rows = tensors(score=errors.score, score_before=before[0], information_before=before[1])
    prior, outputs = RepeatsPrior("binary"), torch.full((1, 7), np.log(precision - 1))
    alpha, beta = precision / (1 - p), precision / p
    ratio = stats.betabinom.logpmf(4, 7, alpha, beta) - stats.binom.logpmf(4, 7, p)
    assert -prior.loss(outputs, rows).sum() == pytest.approx(ratio, abs=1e-6)
    variance = prior.variance(outputs, torch.tensor(p), torch.tensor(p * (1 - p)))
    assert variance[0] == pytest.approx(stats.beta.var(alpha, beta))


def test_the_papers_priors_are_the_beta_bernoulli_and_the_gamma_exponential():
    outputs = torch.tensor([[4.0], [2.0]], dtype=torch.float64)
    rows, binary, amount = tensors(label=[1], mean=[0.4]), *map(PaperPrior, ("binary", "amount"))
    a, b = map(float, binary.parameters(outputs, rows.mean))
    assert binary.loss(outputs, rows) == pytest.approx(-stats.betabinom.logpmf(1, 1, a, b))
    assert binary.variance(outputs, rows.mean, None) == pytest.approx(stats.beta.var(a, b))
    a, b = map(float, amount.parameters(outputs, rows.mean))
    assert amount.loss(outputs, rows) == pytest.approx(-stats.lomax.logpdf(1, a, scale=b))
    assert amount.variance(outputs, rows.mean, None) == pytest.approx(
        stats.invgamma.var(a, scale=b)
    )


@pytest.mark.parametrize("kind", ["binary", "amount", "real"])
@pytest.mark.parametrize("sd", [0.0, 0.3])
def test_pairs_recover_the_shared_error_and_cancel_the_noise(kind, sd):
    rng = np.random.default_rng(0)
    ids, link = rng.integers(1, 3000, 90_000), rng.normal(0, 0.3, 90_000)
    true = link + rng.normal(0, sd, 3000)[ids]
    means, labels = {
        "binary": (1 / (1 + np.exp(-link)), rng.binomial(1, 1 / (1 + np.exp(-true)))),
        "amount": (np.exp(link), rng.exponential(np.exp(true))),
        "real": (link, rng.normal(true)),
    }[kind]
    groups = Residuals.of(kind, labels, means, np.ones(len(ids)), 1.0).by(ids)
    assert groups.shared.sum() / groups.pairs.sum() == pytest.approx(sd**2, rel=0.2, abs=0.01)


def test_a_copy_is_the_same_pair_within_an_hour_or_with_no_time_the_same_prediction():
    ids = np.array([[1, 2], [1, 2], [1, 2], [2, 1], [1, 2]])
    time, predictions = 60_000 * np.array([5, 5, 101, 5, 40]), np.array([0.1, 0.1, 0.1, 0.1, 0.2])
    assert originals(ids, time, predictions).tolist() == [True, False, True, True, False]
    assert originals(ids, None, predictions).tolist() == [True, False, False, True, True]
    assert originals(ids[:, :1], time, predictions).tolist() == [True, False, True, True, True]
    assert originals(ids[:, :1], None, predictions).all()


def test_the_line_is_the_prior_without_evidence_and_the_truth_with_it_and_never_negative():
    assert fit_line(np.zeros((2, 3)), 0.3, 0.05) == pytest.approx((0.3, 0.05))
    inputs = np.stack([np.linspace(0, 1, 20), np.ones(20)])
    for truth, best in (((0.4, 0.03), (0.4, 0.03)), ((-0.2, 0.3), (0, 0.2)), ((-1, -1), (0, 0))):
        equations = 1e6 * inputs @ np.column_stack([inputs.T, truth @ inputs])
        assert fit_line(equations, 0.3, 0.05) == pytest.approx(best, abs=1e-3)


def test_a_threshold_takes_the_nearer_side_of_a_tie():
    for tied, share in ((6, 0.06), (40, 0.0), (100, 0.0)):
        values = np.append(np.linspace(0, 0.5, 100 - tied), np.ones(tied))
        assert (values > cut(values, 0.95)).mean() == share


@pytest.mark.parametrize("within", [["activity", "prediction"], ["activity"]])
def test_thresholds_flag_each_kind_of_row_equally(within):
    link, activity = torch.linspace(-2, 2, 8000), (torch.arange(8000) % 2).float()
    values = link + 9 * activity
    thresholds = RiskThresholds(1, 0.9, within)
    thresholds.calibrate(link, activity, values[None])
    flagged = (values > thresholds(link, activity)[0]).float()
    assert flagged.reshape(-1, 2).mean(0).tolist() == pytest.approx([0.1, 0.1], abs=0.005)
    top_decile = 0.1 if "prediction" in within else 1.0
    assert flagged[-800:].mean() == pytest.approx(top_decile, abs=0.005)


def test_weighted_measures_equal_scipys_on_repeated_rows():
    rng = np.random.default_rng(0)
    values, errors, weight = rng.integers(9, size=300), rng.random(300), rng.integers(1, 4, 300)
    whole = values.repeat(weight), errors.repeat(weight)
    assert correlation(values, errors, weight) == pytest.approx(stats.pearsonr(*whole)[0])
    spearman = correlation(ranks(values, weight), ranks(errors, weight), weight)
    assert spearman == pytest.approx(stats.spearmanr(*whole)[0])


def test_aurc_is_the_mean_risk_over_coverages_and_ignores_the_order_of_ties():
    errors, weight = np.array([0.0, 3, 6]), np.ones(3)
    assert relative_aurc(np.array([1, 2, 3]), errors, weight) == pytest.approx(1.5 / 3)
    assert relative_aurc(np.ones(3), errors, weight) == pytest.approx(1)
