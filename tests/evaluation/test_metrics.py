"""The metrics against scikit-learn's."""

from itertools import pairwise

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


def in_order(rows):
    order = metrics.rising(rows[1])
    labels, scores, weight, groups = (column[order] for column in rows)
    assert (np.diff(scores) >= 0).all()
    return labels, scores, weight, groups.astype(np.int32) - 1  # the first group is left out


def in_groups(rows):
    """The rows of the groups that have several, a mask that leaves some out, and the bounds."""
    labels, scores, weight, groups = in_order(rows)
    order, bounds, alone = metrics.by_group(np.arange(len(groups)), groups, 120)
    assert sorted([*order, *alone]) == np.flatnonzero(groups >= 0).tolist()
    assert len({*groups[order[bounds[:-1]]], *groups[alone]}) == len(bounds) - 1 + len(alone)
    return labels[order], scores[order], weight[order], order % 5 > 0, bounds


def test_auc_by_group_is_nan_for_groups_with_one_class(rows):
    labels, scores, weight, among, bounds = in_groups(rows)
    areas, weights = metrics.auc_by_group(labels, scores, weight, among, bounds)
    for group, (start, end) in enumerate(pairwise(bounds)):
        own, expected = start + np.flatnonzero(among[start:end]), np.nan
        if len(set(labels[own])) == 2:
            expected = reference.roc_auc_score(labels[own], scores[own], sample_weight=weight[own])
        assert areas[group] == pytest.approx(expected, nan_ok=True)
        assert weights[group] == weight[own].sum()


def test_each_row_is_set_against_every_row_of_the_other_class(rows):
    labels, scores, weight, _ = in_order(rows)
    right = (1 + np.sign(scores[:, None] - scores) * (labels[:, None] - labels)) / 2
    others = weight * (labels[:, None] != labels)
    expected = (right * others).sum(1) / others.sum(1)
    assert metrics.auc_by_row(labels, scores, weight) == pytest.approx(expected)


def test_dcg_shares_places_between_ties(rows):
    labels, scores, weight, among, bounds = in_groups(rows)
    gains = labels * weight
    found, sizes = metrics.dcg_by_group(gains, scores, among, bounds)
    for group, (start, end) in enumerate(pairwise(bounds)):
        own, expected = (
            start + np.flatnonzero(among[start:end]),
            gains[start:end] @ among[start:end],
        )
        if len(own) > 1:
            expected = reference.dcg_score([gains[own]], [scores[own]], k=10)
        assert (found[group], sizes[group]) == pytest.approx((expected, len(own)))


def test_calibration_is_by_decile():
    from sklearn.calibration import calibration_curve

    rng = np.random.default_rng(0)
    chances = np.sort(rng.random(1000))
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
