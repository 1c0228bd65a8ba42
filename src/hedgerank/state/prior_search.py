"""Finding each field's prior variance, and the fields that matter, from the rows learned so far.

A sample of users' rows is replayed, each predicted from what was known when it was ranked. Each
replay gives one Gauss-Newton step on the log of every prior, for all fields and tasks at once. That
takes a few replays, where a search of one prior at a time takes a hundred.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hedgerank.core.arrays import Array
from hedgerank.core.links import from_link
from hedgerank.core.saved import SavedArrays
from hedgerank.state.filtering import NOISE
from hedgerank.state.outcomes import NO_CLOCK, Outcomes, Schedule
from hedgerank.state.posterior_fields import KeyField
from hedgerank.state.posteriors import Posteriors

SAMPLE_ROWS = 40_000
_STEPS = 3
_DOUBT = 1.0  # the precision of a normal prior on each log prior, around the field's usual one
_LONGEST_STEP = np.log(3)
_ENOUGH_ROWS = 10_000  # to say that a field does not matter
_LEAST_GAIN = 2.0  # of a field that is kept, in nats of log-likelihood over the sample
_LARGE_PERIOD = 200_000  # rows, from which it costs too much to learn every field until a choice
_ROWS_TO_ADAPT = 20_000  # in which the ranker gets used to other fields
_MOST_PLAIN, _MOST_OTHERS = 4, 6  # fields of one column that are kept, and crosses and recent ones


@dataclass(frozen=True, kw_only=True)
class SampledRows(Outcomes):
    """Outcomes, with what is needed to replay them."""

    # A row is read after the outcomes that are `released` no later than it was `asked`. Both are
    # times in a live model, and otherwise the number of its period and of the next.
    asked: Array
    released: Array
    draw: Array  # uniform in [0, 1), and the same for all of a user's rows


class PriorSearch:
    """Keeps all the rows of a shrinking share of users, and searches whenever the log has doubled.

    A search comes before a period, never after one, so the ranker always trains on its result.
    """

    def __init__(self, saved: SavedArrays, *, live: bool) -> None:
        self._live = live
        self._parts = [SampledRows(**sample)] if (sample := saved.under("sample")) else []
        # The rows learned so far, and how many they were at the last search.
        self._learned, self._searched = map(int, saved["rows"] if saved else (0, 0))
        self.share = 1.0  # the highest draw of a row that may still be kept

    def state(self) -> SavedArrays:
        """What to pass as `saved` to get this search again."""
        arrays = SavedArrays.of({"sample": vars(self._sample()) if self._parts else {}})
        arrays["rows"] = np.array([self._learned, self._searched])
        return arrays

    def add(self, rows: SampledRows) -> None:
        """Take in rows, of which those with the lowest draws are kept."""
        self._parts.append(rows)
        if sum(map(len, self._parts)) > 2 * SAMPLE_ROWS or len(self._parts) > 64:
            self._sample()

    def before_period(self, rows: int, posteriors: Posteriors) -> None:
        """Give the posteriors better priors and fields, if it is time, ahead of so many rows."""
        learned, self._learned = self._learned, self._learned + rows
        if rows >= _LARGE_PERIOD and not self._searched:
            certain = np.array([field.always_kept for field in posteriors.layout.fields])
            posteriors.adopt(posteriors.priors, certain, posteriors.gains)
        is_due = learned >= 2 * self._searched and rows >= min(learned // 16, _ROWS_TO_ADAPT)
        if is_due and self._parts and self._search(posteriors):
            self._searched = learned

    def _sample(self) -> SampledRows:
        rows = SampledRows.concat(self._parts)
        if len(rows) > SAMPLE_ROWS:
            newest_first = np.argsort(rows.draw[::-1], kind="stable")[:SAMPLE_ROWS]
            rows = rows.take(np.sort(len(rows) - 1 - newest_first))
            self.share = float(rows.draw.max())
        self._parts = [rows]
        return rows

    def _search(self, posteriors: Posteriors) -> bool:
        """Returns whether the sample had anything to go by."""
        sample = self._sample()
        if sample.asked.max() < sample.released.min() and not posteriors.kept.all():
            later = sample.time > np.median(sample.time)  # one large period stands in for two
            sample = replace(sample, asked=0 + later, released=1 + later)
        sample = sample.take(np.argsort(sample.released, kind="stable"))
        schedule = Schedule.in_time(sample.asked, sample.released)
        if not schedule.released.any():
            return False
        if not self._live:
            schedule.times[:] = NO_CLOCK
        priors = posteriors.priors
        for _ in range(_STEPS):
            gradients, curvatures = _replayed(
                posteriors, priors, sample, schedule, derivatives=True
            )
            gradients -= _DOUBT * np.log(priors / posteriors.usual_priors).T
            curvatures += _DOUBT * np.eye(len(priors))
            steps = np.linalg.solve(curvatures, gradients[:, :, None])[:, :, 0].T
            priors = priors * np.exp(steps.clip(-_LONGEST_STEP, _LONGEST_STEP))
        gains = _gains(*_replayed(posteriors, priors, sample, schedule, derivatives=False))
        kept = posteriors.kept
        if np.count_nonzero(schedule.released) >= _ENOUGH_ROWS:
            kept = _worth_keeping(posteriors.layout.fields, gains.sum(axis=1))
        posteriors.adopt(priors, kept, gains / len(sample))
        return True


def _replayed(
    posteriors: Posteriors,
    priors: Array,
    sample: SampledRows,
    schedule: Schedule,
    *,
    derivatives: bool,
) -> tuple[Array, Array]:
    """The [tasks, fields] gradient and the [tasks, fields, fields] curvature of the sample's
    log-likelihood: in the log priors, or else in a factor on each field's effects."""
    fields, tasks = priors.shape
    columns = tasks + np.arange(fields * tasks).reshape(tasks, fields)
    outputs = np.empty((len(sample), tasks + columns.size), np.float32)
    trial = posteriors.blank(priors, np.ascontiguousarray(columns.T))
    excess = np.zeros(len(sample), bool)
    trial.replay(sample, schedule, sample, excess, outputs, derivatives=derivatives)
    gradients, curvatures = np.zeros((tasks, fields)), np.zeros((tasks, fields, fields))
    for task, labels in enumerate(posteriors.standardised(sample.labels).T):
        weight = np.where(np.isnan(labels), 0, sample.weight)
        predictions, inputs = outputs[:, task], outputs[:, columns[task, 0] :][:, :fields]
        if posteriors.layout.kinds[task] == "binary":
            predictions = from_link("binary", predictions + np.float32(posteriors.levels[task]))
            curvature = weight * predictions * (1 - predictions)
        else:
            curvature = weight = weight / np.float32(NOISE)
        gradients[task] = (weight * np.nan_to_num(labels - predictions)) @ inputs
        curvatures[task] = (inputs.T * curvature) @ inputs
    return gradients, curvatures


def _gains(gradients: Array, curvatures: Array) -> Array:
    """[fields, tasks]: the log-likelihood that each field's effects add to all the others'."""
    covariances = np.linalg.inv(curvatures + _DOUBT * np.eye(gradients.shape[1]))
    factors = 1 + (covariances @ gradients[:, :, None])[:, :, 0]
    information = np.maximum(0, 1 / covariances.diagonal(axis1=1, axis2=2) - _DOUBT)
    return (factors.clip(0, 1) ** 2 * information / 2).T


def _worth_keeping(fields: Sequence[KeyField], gains: Array) -> Array:
    """Plain fields have large gains that the network's embeddings would give too, so they do not
    compete with the others."""
    kept = np.array([field.always_kept for field in fields])
    plain = np.array([len(field.columns) == 1 and not field.memory for field in fields])
    for among, most in ((plain & ~kept, _MOST_PLAIN), (~plain & ~kept, _MOST_OTHERS)):
        useful = np.flatnonzero(among & (gains >= _LEAST_GAIN))
        kept[useful[np.argsort(-gains[useful], kind="stable")[:most]]] = True
    return kept
