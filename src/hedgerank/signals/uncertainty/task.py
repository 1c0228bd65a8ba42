"""What all estimators know of one task: its unit, and its prequential errors."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from hedgerank.config import Config
from hedgerank.core.arrays import Array
from hedgerank.core.batches import LabelledBatch
from hedgerank.core.links import from_link
from hedgerank.signals.base import View
from hedgerank.signals.uncertainty.residuals import Repeats, Residuals, originals, unit_of

_FEWEST_ROWS, _FEWEST_IDS = 200, 30
_MEMORY = 150_000  # rows over which old errors fade, or a third of all so far if that is fewer


@dataclass(frozen=True, kw_only=True)
class PeriodErrors:
    """One task's errors on a sample of a period, predicted before the period was learned."""

    sample: LabelledBatch
    view: View  # of the whole sample
    rows: Array  # of the sample: those with a label and a prediction. The rest is for these rows.
    labels: Array
    means: Array
    residuals: Residuals
    ids: Array  # [rows, roles]; 0 for a missing id, and in a copy of an earlier row
    repeats: list[Repeats]  # for each role
    kept: float  # the share of their weight that earlier periods keep


class TaskErrors(nn.Module):
    """Turns a task's labels and links into errors on a common scale, and counts them."""

    def __init__(self, name: str, config: Config) -> None:
        super().__init__()
        self.name, self.index, self.kind = name, list(config.tasks).index(name), config.kinds[name]
        self.roles = list(config.log.ids)
        self.unit = nn.Buffer(torch.zeros(()))  # 0 until the task has had labels
        self.centre = nn.Buffer(torch.zeros(()))  # the usual link
        self.rows = nn.Buffer(torch.zeros((), dtype=torch.int64))
        self.repeated = nn.Buffer(torch.zeros(len(self.roles), dtype=torch.int64))

    @property
    def scale(self) -> float:
        """The unit, or 1 while there is none."""
        return float(self.unit) or 1.0

    def find_unit(self, batch: LabelledBatch, links: Tensor) -> None:
        """Fix the unit and the centre, by the first rows whose labels vary."""
        if self.unit:
            return
        rows, labels, own = self._labelled(batch, links)
        if len(rows):
            self.unit.fill_(unit_of(self.kind, labels, from_link(self.kind, own)))
            self.centre.fill_(float(np.median(own)))

    def errors(self, sample: LabelledBatch, prequential: View) -> PeriodErrors | None:
        """The errors on a period's sample, if it has any. Call it once for each period."""
        rows, labels, links = self._labelled(sample, prequential.links)
        if not len(rows) or not self.unit:
            return None
        ids, means = sample.ids[rows], from_link(self.kind, links)
        residuals = Residuals.of(self.kind, labels, means, sample.weight[rows], self.scale)
        ids = (
            ids * originals(ids, None if sample.time is None else sample.time[rows], means)[:, None]
        )
        repeats = [residuals.by(column) for column in ids.T]
        self.rows.add_(len(rows))
        self.repeated.add_(torch.tensor([len(each) for each in repeats]).to(self.repeated))
        return PeriodErrors(
            sample=sample,
            view=prequential,
            rows=rows,
            labels=labels,
            means=means,
            residuals=residuals,
            ids=ids,
            repeats=repeats,
            kept=float(np.exp(-len(rows) / min(_MEMORY, int(self.rows) / 3))),
        )

    def too_few_rows(self) -> str | None:
        """Why an estimator that is fitted to errors cannot be given yet, if that is so."""
        if self.rows >= _FEWEST_ROWS:
            return None
        return (
            f"it learns from errors on periods after the first, and has had {int(self.rows)} "
            f"such rows with a label that varies, of the {_FEWEST_ROWS} that it needs."
        )

    def too_few_repeats(self) -> str | None:
        """Likewise for one that compares the rows of an item or, with no items, of a user."""
        if not self.roles:
            return "it compares rows of the same id, and [log] names no `user` or `item`."
        role, count = self.roles[-1], int(self.repeated[-1])
        if count >= _FEWEST_IDS:
            return None
        return (
            f"it compares rows of the same {role}, and {count} {role}s had several in one "
            f"period, of the {_FEWEST_IDS} that it needs."
        )

    def _labelled(self, batch: LabelledBatch, links: Tensor) -> tuple[Array, Array, Array]:
        """The rows that have a label and a link, with those."""
        labels, own = batch.labels[:, self.index], links[:, self.index].cpu().numpy()
        rows = np.flatnonzero(~np.isnan(labels + own) & (batch.weight > 0))
        return rows, labels[rows], own[rows]
