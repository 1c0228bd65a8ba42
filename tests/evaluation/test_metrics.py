"""The metrics against scikit-learn's."""

import numpy as np
import pytest
from sklearn import metrics as reference

from hedgerank.core import metrics


@pytest.fixture(params=[np.float32, np.float64])
def rows(request):
    """Labels, tied and negative scores, weights and groups."""
    rng = np.random.default_rng(0)
    scores = rng.normal(size=400).round(1).astype(request.param)
    labels = (rng.normal(size=400) < scores).astype(float)
    return labels, scores, rng.integers(1, 5, 400) / 2, (60 * rng.random(400) ** 3).astype(int) * 2


def test_auc_and_log_loss(rows):
    labels, scores, weight, _ = rows
    chances = 1 / (1 + np.exp(-scores.astype(float)))
    assert metrics.auc(labels, scores, weight) == pytest.approx(
        reference.roc_auc_score(labels, scores, sample_weight=weight)
    )
    assert metrics.log_loss(labels, chances, weight) == pytest.approx(
        reference.log_loss(labels, chances, sample_weight=weight)
    )


def test_auc_by_group_skips_and_counts_groups_with_one_class(rows):
    labels, scores, weight, groups = rows
    both = [own for g in set(groups) if len(set(labels[own := groups == g])) == 2]
    areas = [reference.roc_auc_score(labels[o], scores[o], sample_weight=weight[o]) for o in both]
    expected = np.average(areas, weights=[weight[own].sum() for own in both])
    found = metrics.grouped_auc(labels, scores, weight, groups)
    assert found == pytest.approx((expected, len(set(groups)) - len(both)))


def test_ndcg_shares_places_between_ties(rows):
    labels, scores, weight, groups = rows
    gains = labels * weight
    useful = [own for g in set(groups) if (own := groups == g).sum() > 1 and gains[own].any()]
    expected = np.mean([reference.ndcg_score([gains[o]], [scores[o]], k=10) for o in useful])
    found = metrics.ndcg(gains, scores, groups)
    assert found == pytest.approx((expected, len(set(groups)) - len(useful)))


def test_calibration_is_by_decile():
    from sklearn.calibration import calibration_curve

    rng = np.random.default_rng(0)
    chances = rng.random(1000)
    labels = rng.random(1000) < chances**2
    observed, predicted = calibration_curve(labels, chances, n_bins=10, strategy="quantile")
    expected = np.column_stack([np.full(10, 100), predicted, observed])
    assert metrics.calibration(labels, chances, np.ones(1000)) == pytest.approx(expected)


def test_scores_that_differ_only_in_double_precision_are_no_tie():
    assert metrics.auc(np.array([0, 1]), np.array([1e9, 1e9 + 1])) == 1


@pytest.mark.parametrize("labels", [[], [0, 0], [1]])
@pytest.mark.filterwarnings("error")
def test_auc_without_both_classes_is_nan(labels):
    assert np.isnan(metrics.auc(np.array(labels), np.arange(len(labels), dtype=np.float32)))
