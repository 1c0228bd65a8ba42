"""The posterior of the uplift: it learns rows as they come, and predicts for any row."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from hedgerank.config.uplift import Uplift
from hedgerank.core.arrays import Array, Columns, count, take
from hedgerank.core.batches import FieldSlots
from hedgerank.core.keys import UNKNOWN
from hedgerank.ranker.embeddings import SparseTable
from hedgerank.signals.uplift.posterior.baseline import Baseline
from hedgerank.signals.uplift.posterior.basis import (
    INTERCEPT,
    TAGS_PER_FIELD,
    Basis,
    Factors,
    Term,
    TermKind,
)
from hedgerank.signals.uplift.posterior.gate import EffectTest
from hedgerank.signals.uplift.posterior.inference import Posterior, posterior
from hedgerank.signals.uplift.posterior.outcomes import Level, Outcome, outcomes_of
from hedgerank.signals.uplift.posterior.predictor import Coefficients, Predictor
from hedgerank.signals.uplift.posterior.saved_array import SavedArray
from hedgerank.signals.uplift.posterior.selection import choose_tags, choose_terms
from hedgerank.signals.uplift.posterior.sums import BlockSums

_ROWS_AT_ONCE = 4096
_TINY = 1e-30


class Prediction(NamedTuple):
    """What showing each row adds to the weighted reward, and the reward if it is shown."""

    uplift: Tensor
    sd: Tensor
    if_shown: Tensor


class PosteriorLearner(nn.Module):
    """Learning costs only the new rows, and the rest does not depend on how many there were.

    Rows come as a trial's columns, with their `slots`, `tags` and chosen `numbers`.
    """

    terms = SavedArray()  # [terms, 4]: a `Term` in each row
    frequent_tags = SavedArray()  # [tag fields, TAGS_PER_FIELD]: their slots

    def __init__(self, uplift: Uplift, factors: Factors) -> None:
        super().__init__()
        self._uplift, self._factors = uplift, factors
        self._rewards = [outcomes_of(kind) for kind in uplift.reward_kinds]
        self._outcomes = [(r, each) for r, own in enumerate(self._rewards) for each in own]
        self.outcomes = nn.ModuleList(outcome for _, outcome in self._outcomes)
        # The baseline's last target is the chance of being withheld.
        logistic = [*(outcome.logistic for _, outcome in self._outcomes), False]
        self.baseline = Baseline(logistic, [*factors.categories, *factors.tags])
        self.sums = BlockSums(len(self._outcomes), sketches=2 if uplift.unit else 1)
        self.predictor = Predictor(factors, len(logistic) + len(self._outcomes), len(self._rewards))
        self.tables = {"ids": self.baseline.table} if self.baseline.table.fields else {}
        if factors.categories:
            self.tables["places"] = self.predictor.places
        if factors.tags:
            self.tables["tags"] = SparseTable(TAGS_PER_FIELD, factors.tags)
        self.terms = np.array([INTERCEPT], np.int64)
        self.frequent_tags = np.zeros((len(factors.tags), TAGS_PER_FIELD), np.int64)

    def adapt(self, recent: Columns) -> None:
        """Give terms to the values that are frequent in recent rows."""
        tags = np.zeros((count(recent), 0, TAGS_PER_FIELD))
        if self._factors.tags:
            self._choose_tags(_ids(recent).of_fields(self._factors.tags)[1])
            tags = self.tables["tags"].read(_ids(recent)).numpy()
        self._set_terms(choose_terms(self._factors, self._listed_terms(), recent, tags))

    def learn(self, trial: Columns, block: int, draws: Array) -> None:
        """Add rows to a block of the sums. `draws` are uniform, and equal within each unit."""
        place = self.sums.place_of(block)
        rewards = trial["rewards"].astype(np.float64)
        rewarded = rewards.any(axis=1)
        self.sums.counts[place] += count(trial), trial["shown"].sum(), rewarded.sum()
        targets = [outcome.target(rewards[:, reward]) for reward, outcome in self._outcomes]
        rows = trial | {
            "rewards": rewards,
            "targets": np.column_stack([*targets, 1 - trial["propensity"]]),
            "draws": draws,
        }
        for start in range(0, count(trial), _ROWS_AT_ONCE):
            self._learn(take(rows, slice(start, start + _ROWS_AT_ONCE)), place)

    def effect_test(self) -> EffectTest:
        """The evidence that showing has any effect."""
        weights = list(self._uplift.reward.values())
        tested = [
            self.sums.totals(index)
            for index, (reward, outcome) in enumerate(self._outcomes)
            if outcome.varies and weights[reward]
        ]
        return EffectTest(tested, self._families())

    def coefficients(self) -> Coefficients:
        """The posterior. Its outputs are the baseline's links, then each outcome's effect."""
        families, slots = self._families(), self._slots_of_terms()
        found: list[list[Posterior]] = [[] for _ in self._rewards]
        effects = np.zeros((len(self._outcomes), len(families)))
        for index, (reward, outcome) in enumerate(self._outcomes):
            if outcome.varies or not found[reward]:
                baseline = self.baseline.term_weights(index, slots)
                own = posterior(self.sums.totals(index), families, baseline, *found[reward])
                found[reward].append(own)
                effects[index] = own.mean
        return Coefficients(
            terms=self.terms,
            families=families,
            weights=np.vstack([self.baseline.weights[:, 0], effects]).T,
            covariances=np.array([sum(each.covariance for each in own) for own in found]),
            priors=np.array([sum(each.priors for each in own) for own in found]),
        )

    def refresh(self, recent: Array) -> None:
        """Bring the predictions up to date, given the `term_values` of recent rows."""
        self.predictor.set(self.coefficients(), recent)

    def forward(self, slots: Tensor, numbers: Tensor, tables: Mapping[str, Tensor]) -> Prediction:
        """Predict rows, given what was read for them from `tables`.

        The rewards' standard deviations are added, as if their errors all went the same way.
        """
        linear, variances = self.predictor(slots, numbers, tables.get("tags"), tables.get("places"))
        shifts, relative = linear.split([len(self._outcomes) + 1, len(self._outcomes)], dim=1)
        *links, withheld = self.baseline(shifts, tables.get("ids")).unbind(1)
        effects, withheld = list(relative.unbind(1)), withheld.clamp(0, 1)
        weighted = []
        for reward, weight in enumerate(self._uplift.reward.values()):
            outcomes = self._rewards[reward]
            mean, effect = outcomes[0].mean(links.pop(0)), effects.pop(0)
            for size in outcomes[1:]:  # each arm's mean is a product, so the two effects interact
                mean, size_effect = mean * size.mean(links.pop(0)), effects.pop(0)
                effect = effect + size_effect + (2 * withheld - 1) * effect * size_effect
            unit = outcomes[0].spread if isinstance(outcomes[0], Level) else mean
            sd = variances[reward].clamp(min=_TINY).sqrt()
            uplift = unit * effect
            if_shown = _possible(mean + withheld * uplift, outcomes)
            weighted.append((weight * uplift, abs(weight) * unit * sd, weight * if_shown))
        return Prediction(*(sum(rest, first) for first, *rest in zip(*weighted, strict=True)))

    def term_values(self, rows: Columns) -> Array:
        """The value of each term in some rows, as [n, terms]."""
        slots, numbers = torch.from_numpy(rows["slots"]), torch.from_numpy(rows["numbers"])
        tags = self.tables["tags"].read(_ids(rows)) if self._factors.tags else None
        return Basis(self._factors, self.terms)(slots, numbers, tags).contiguous().numpy()

    def decay(self, share: float) -> None:
        """Let the baseline's past count for only a share of what it did."""
        self.baseline.decay(share)
        for _, outcome in self._outcomes:
            outcome.decay(share)

    def forget(self, slots: Array) -> None:
        """Drop the terms of ids whose slots will stand for others."""
        gone = np.isin(self._factors.slot_of(self.terms[:, 2:]), slots).any(axis=1)
        self._set_terms([Term(*term) for term in self.terms[~gone].tolist()])
        self._set_tags(np.where(np.isin(self.frequent_tags, slots), UNKNOWN, self.frequent_tags))

    def _learn(self, rows: Columns, place: int) -> None:
        terms, kinds = self.term_values(rows), self.terms[:, 0]
        links = self.baseline.learn(terms, kinds, _ids(rows), rows["targets"], rows["weight"])
        for index, (reward, outcome) in enumerate(self._outcomes):
            known = ~np.isnan(links[:, index])
            own = slice(None) if known.all() else np.flatnonzero(known)
            shown, propensity, weight = (
                rows[name][own] for name in ("shown", "propensity", "weight")
            )
            if not len(shown):
                continue
            found = outcome.scores(
                rows["rewards"][own, reward], links[own, index], shown, propensity
            )
            # The real scores show too little variance when the rare arm happens to lack heavy
            # units. So with units, the scores that any arm could have given are sketched too.
            arms = [shown - propensity, np.sqrt(propensity * (1 - propensity))][
                : self.sums.sketches.shape[2]
            ]
            self.sums.add(
                place,
                index,
                terms=terms[own],
                scores=np.array(arms) * (weight * found.residual),
                information=weight * found.information,
                draws=rows["draws"][own],
            )

    def _families(self) -> Array:
        return np.unique(self.terms[:, :2], axis=0, return_inverse=True)[1]

    def _slots_of_terms(self) -> Array:
        """The slot of each term that is one value of a category or one tag; else UNKNOWN."""
        first_tag, factor = self._factors.tag(0, 0), self.terms[:, 2]
        slots = self._factors.slot_of(factor)
        tags = (factor >= first_tag) & (factor < self._factors.fixed)
        slots[tags] = self.frequent_tags.ravel()[factor[tags] - first_tag]
        return np.where(self.terms[:, 0] == TermKind.CATEGORY, slots, UNKNOWN)

    def _listed_terms(self) -> list[Term]:
        return [Term(*term) for term in self.terms.tolist()]

    def _set_terms(self, terms: list[Term]) -> None:
        """A new term starts with no evidence."""
        former = {term: place for place, term in enumerate(self._listed_terms())}
        if terms != list(former):
            sources = np.array([former.get(term, -1) for term in terms])
            self.terms = np.array(terms, np.int64)
            self.baseline.rearrange(sources)
            self.sums.rearrange(sources)

    def _choose_tags(self, tags: Array) -> None:
        fields = zip(self.frequent_tags, tags.swapaxes(0, 1), strict=True)
        self._set_tags(np.array([choose_tags(current, own) for current, own in fields]))

    def _set_tags(self, chosen: Array) -> None:
        """A place that goes to another tag loses its terms."""
        if not (changed := np.argwhere(chosen != self.frequent_tags).tolist()):
            return
        for index, place in changed:
            self.tables["tags"].rows[self.frequent_tags[index, place], place] = 0
            self.tables["tags"].rows[chosen[index, place], place] = chosen[index, place] != UNKNOWN
        stale = {self._factors.tag(index, place) for index, place in changed}
        self._set_terms([t for t in self._listed_terms() if stale.isdisjoint((t.left, t.right))])
        self.frequent_tags = chosen


def _ids(rows: Columns) -> FieldSlots:
    return FieldSlots(slots=rows["slots"], tags=rows["tags"])


def _possible(mean: Tensor, outcomes: list[Outcome]) -> Tensor:
    """A mean, within the range of its kind of reward."""
    if isinstance(outcomes[0], Level):
        return mean
    return mean.clamp(0, 1) if len(outcomes) == 1 else mean.clamp(min=0)
