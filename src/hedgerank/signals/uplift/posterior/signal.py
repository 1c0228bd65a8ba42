"""The posterior rule in the loop: the window, the gate, and the columns that it adds to a score."""

import math

import msgspec
import numpy as np
import torch
from torch import Tensor

from hedgerank.core.arrays import Array, Columns, count
from hedgerank.core.batches import FieldSlots
from hedgerank.core.keys import UNKNOWN
from hedgerank.policy.withholding import HARM_THRESHOLD, NEVER, ramp_demand
from hedgerank.ranker.embeddings import SparseTable
from hedgerank.signals.base import Context
from hedgerank.signals.uplift.findings import NOTABLE_EFFECT, PosteriorFindings
from hedgerank.signals.uplift.intake import MOST_GROUPS, TrialSignal
from hedgerank.signals.uplift.leakage import check_features
from hedgerank.signals.uplift.posterior.basis import Factors, TermKind
from hedgerank.signals.uplift.posterior.gate import EffectTest, harm_is_credible
from hedgerank.signals.uplift.posterior.learner import PosteriorLearner
from hedgerank.signals.uplift.posterior.summary import finding, patterns
from hedgerank.signals.uplift.trials import draws_by_unit
from hedgerank.signals.window import Window

_RECENT_ROWS = 10_000  # kept to choose the terms, to check the features and to describe the rule
_RECENT: dict[str, type] = {
    **dict.fromkeys(["slots", "tags"], np.int32),
    **dict.fromkeys(["shown", "reserved"], np.bool_),
    "numbers": np.float32,
    "propensity": np.float64,
    "unit": np.int64,
}
_MOST_BLOCKS = 32  # a longer window has several days in a block
_SKETCH_SALT = 0x5CE7_C4ED
_HARM_SDS = float(torch.special.ndtri(torch.tensor(HARM_THRESHOLD)))
_TINY = 1e-30


class PosteriorSignal(TrialSignal):
    """Suppresses the rows that probably do harm, once showing is known to matter at all."""

    def __init__(self, name: str, context: Context) -> None:
        super().__init__(name, context)
        self._timed = bool(context.config.log.time)
        self._days_per_block = math.ceil(self.uplift.window / _MOST_BLOCKS)
        self._factors = Factors.of(context.config, context.layout, self.chosen)
        self.learner = PosteriorLearner(self.uplift, self._factors)
        self.recent = Window(_RECENT_ROWS, _RECENT)
        self.tables = dict(self.learner.tables)
        if self.group_field is not None:
            # 1 + the last block in which a group had a shown, a withheld and a rewarded row.
            self.tables["groups"] = SparseTable(3, [self.group_field])
        self.notes |= {"has_effect": False, "open": False, "oldest_block": 0, "ramp_demand": 0.0}

    def take_rows(self, trial: Columns, day: int, rng: np.random.Generator) -> None:
        if day > self.notes["today"]:
            self.learner.decay(math.exp(-min(1, (day - self.notes["today"]) / self.uplift.window)))
            self.notes["today"] = day
        if not count(trial) or day <= self.notes["today"] - self.uplift.window:
            return
        block = self._block(day)
        self.recent.add(trial)
        self.learner.adapt(self.recent.read())
        self.learner.learn(trial, block, draws_by_unit(trial["unit"], _SKETCH_SALT, rng))
        self._expire()
        if "groups" in self.tables:
            kinds = trial["shown"], ~trial["shown"], trial["rewards"].any(axis=1)
            for seen, rows in zip(self.tables["groups"].rows.T, kinds, strict=True):
                groups = self.groups(trial)[rows]
                seen[groups] = np.maximum(seen[groups], block + 1) * (groups != UNKNOWN)

    def refresh(self, rng: np.random.Generator) -> None:
        test, recent = self.test_effect(), self.recent.read()
        self.notes["open"] = self.notes["has_effect"]
        if self.notes["rows"]:
            check_features(recent, self.field_names, self.number_names)
            self.learner.refresh(terms := self.learner.term_values(recent))
            if self.notes["open"] and self.uplift.gate:
                self.notes["open"] = self._harm_is_credible(recent, terms)
        self._describe(recent, test)

    def test_effect(self) -> EffectTest:
        """Note whether showing is known to have an effect.

        That is so once the e-value reaches 1 / alpha, and until the window's falls below 1 again.
        """
        self._expire()
        test = self.learner.effect_test()
        needed = 0 if self.notes["has_effect"] else -math.log(self.uplift.alpha)
        rows, shown, rewarded = self.learner.sums.counts.sum(axis=0).tolist()
        passed = not self.uplift.gate or test.log_e_value() >= needed
        self.notes |= {"rows": rows, "has_effect": passed and 0 < shown < rows and rewarded > 0}
        return test

    def forget(self, slots: Array) -> None:
        super().forget(slots)
        self.recent.forget(slots)
        self.learner.forget(slots)

    def columns(
        self, slots: Tensor, numbers: Tensor, tables: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        uplift, sd, if_shown = self.learner(slots, numbers, tables)
        threshold = -_HARM_SDS * sd if self.notes["open"] else torch.full_like(sd, NEVER)
        if "groups" in tables:
            measured = tables["groups"][:, 0].amin(1) > self.notes["oldest_block"]
            threshold = torch.where(measured, threshold, NEVER)
        return {
            self.name: uplift,
            f"{self.name}.if_shown": if_shown,
            f"{self.name}.threshold": threshold,
            f"{self.name}.suppress": uplift < threshold,
            f"{self.name}.sd": sd,
            f"{self.name}.p_harm": (1 - (uplift / (sd * math.sqrt(2) + _TINY)).erf()) / 2,
        }

    def predict(self, rows: Columns) -> Columns:
        """The signal's columns for a trial's rows."""
        ids = FieldSlots(slots=rows["slots"], tags=rows["tags"])
        tables = {name: table.read(ids) for name, table in self.tables.items()}
        slots, numbers = (torch.from_numpy(rows[name]) for name in ("slots", "numbers"))
        columns = self.columns(slots, numbers, tables)
        return {name: column.numpy() for name, column in columns.items()}

    def _predicted(self, rows: Columns, *parts: str) -> list[Array]:
        """The uplift of some rows, and then the named columns."""
        columns = self.predict(rows)
        return [columns[self.name], *(columns[f"{self.name}.{part}"] for part in parts)]

    def _harm_is_credible(self, recent: Columns, terms: Array) -> bool:
        uplift, if_shown, p_harm = self._predicted(recent, "if_shown", "p_harm")
        one_hot = np.isin(self.learner.terms[:, 0], [TermKind.CATEGORY, TermKind.CROSS])
        return harm_is_credible(uplift, if_shown, p_harm, terms.T[one_hot] > 0)

    def _block(self, day: int) -> int:
        """Where new rows go. With no time, a block is closed when it has its share of rows."""
        if self._timed:
            return day // self._days_per_block
        sums = self.learner.sums
        if not len(sums.blocks):
            return 0
        return int(sums.blocks[-1] + (sums.counts[-1, 0] * _MOST_BLOCKS >= self.uplift.window_rows))

    def _expire(self) -> None:
        sums = self.learner.sums
        if self._timed:
            oldest = max(0, self.notes["today"] - self.uplift.window + 1) // self._days_per_block
        else:
            later_rows = sums.counts[:, 0].sum() - sums.counts[:, 0].cumsum()
            oldest = next(iter(sums.blocks[later_rows < self.uplift.window_rows].tolist()), 0)
        sums.keep(sums.blocks >= oldest)
        self.notes["oldest_block"] = oldest

    def _describe(self, recent: Columns, test: EffectTest) -> None:
        rows, shown, rewarded = self.learner.sums.counts.sum(axis=0).tolist()
        growth = None if self.notes["has_effect"] else test.growth_needed(self.uplift.alpha)
        enough = test.growth_to_detect(NOTABLE_EFFECT, self.uplift.alpha)
        found = PosteriorFindings(
            rows=rows,
            shown=shown,
            rewarded=rewarded,
            log_e_value=test.log_e_value(),
            has_effect=self.notes["has_effect"],
            more_rows=growth and rows * (growth - 1),
            enough_rows=enough and rows * enough,
        )
        if rows:
            uplift, if_shown, threshold, suppress, p_harm = self._predicted(
                recent, "if_shown", "threshold", "suppress", "p_harm"
            )
            idle = threshold == np.float32(NEVER)
            # A group that is yet to come will be behind a shut gate, and much like the others.
            of_new_groups = ramp_demand(p_harm) if self.uplift.by else 0.0
            self.notes["ramp_demand"] = max(ramp_demand(p_harm[idle]), of_new_groups)
            found.overall = finding(UNKNOWN, suppress, uplift, if_shown)
            found.mean_uplift = float(uplift.mean())
            scalars = {at: self.number_names[at] for at in self._factors.scalars}
            found.patterns = patterns(recent, suppress, self.field_names, scalars)
            groups = self.groups(recent)
            slots, sizes = np.unique(groups, return_counts=True)
            largest = slots[np.argsort(-sizes, kind="stable")[:MOST_GROUPS]].tolist()
            for slot in largest if self.uplift.by and self.notes["open"] else ():
                own = groups == slot
                found.groups.append(finding(slot, suppress[own], uplift[own], if_shown[own]))
                found.groups[-1].measured = not idle[own].all()
        self.notes["findings"] = msgspec.to_builtins(found)
