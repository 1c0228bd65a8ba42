"""The three estimates of one task, learned from its prequential errors."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hedgerank.config.uncertainty import Uncertainty
from hedgerank.core.arrays import Array
from hedgerank.core.batches import FieldSlots, LabelledBatch
from hedgerank.core.links import from_link
from hedgerank.ranker.embeddings import SparseTable
from hedgerank.signals.base import Context, View
from hedgerank.signals.uncertainty.evidence import Evidence
from hedgerank.signals.uncertainty.heads import Heads
from hedgerank.signals.uncertainty.priors import PaperPrior, RepeatsPrior
from hedgerank.signals.uncertainty.residuals import Residuals, information, originals, unit_of

_FEWEST_ROWS, _FEWEST_IDS = 200, 30
_MEMORY = 150_000  # rows over which old pairs fade, or a third of all so far if that is fewer
_DIMENSION = 4  # of the embeddings that stand in for a built-in ranker's
_FARTHEST = 8.0  # of a link from the usual one, as an input


class TaskUncertainty(nn.Module):
    """The evidence estimate, the critic and the prior head."""

    def __init__(self, signal: str, task: str, section: Uncertainty, context: Context) -> None:
        super().__init__()
        config, layout, ranker = context.config, context.layout, context.ranker
        self.index, self.kind = list(config.tasks).index(task), config.kinds[task]
        self.roles = list(config.log.ids)
        self.seen_name, self._embedded_name = f"{signal}.{task}.seen", f"{signal}.{task}.embedded"
        self._wanted = section.estimates(config)
        self._repeats = section.prior == "repeats"
        self.tables: dict[str, SparseTable] = {}
        self.evidence = self.heads = None
        if "link_sd" in self._wanted and self.roles:
            self.evidence = Evidence(len(self.roles))
            self.tables["seen"] = SparseTable(1, fields=range(len(self.roles)))
        self.unit = nn.Buffer(torch.zeros(()))  # 0 until the task has had labels
        self.centre = nn.Buffer(torch.zeros(()))
        self.totals = nn.Buffer(torch.zeros(2, dtype=torch.float64))  # Σq: before this period, now
        self.rows = nn.Buffer(torch.zeros((), dtype=torch.int64))
        self.repeated = nn.Buffer(torch.zeros(len(self.roles), dtype=torch.int64))
        self.to(context.device)
        if {"error", "prior_variance"} & set(self._wanted):
            widths = [ranker.width, config.ranker.hidden[-1]] if ranker else []
            if not ranker and layout.fields:
                self.tables["embedded"] = SparseTable(_DIMENSION)
                widths = [len(layout.fields) * _DIMENSION, len(layout.numbers)]
            elif not ranker:
                widths = [len(layout.numbers)]
            prior = (RepeatsPrior if self._repeats else PaperPrior)(self.kind)
            self.heads = Heads([*filter(None, widths), 1], prior, context.device)

    def forward(self, view: View) -> dict[str, Tensor]:
        """Each estimate, [n]."""
        estimates, unit = {}, float(self.unit) or 1.0
        if self.evidence:
            parts = self.evidence(self._seen(view))
            parts = parts * unit**2 if self.kind == "real" else parts
            estimates["link_sd"] = parts.sum(0).sqrt()
            estimates["item_link_sd"] = parts[len(self.roles) - 1].sqrt()
        if self.heads:
            link = view.links[:, self.index]
            mean = link.sigmoid() if self.kind == "binary" else from_link(self.kind, link, torch)
            mean = mean if unit == 1 else mean / unit
            pair = self.heads(self._inputs(view), mean, information(self.kind, mean))
            estimates["error"], estimates["prior_variance"] = (
                each if unit == 1 else each * unit * unit for each in pair
            )
        return {name: values for name, values in estimates.items() if name in self._wanted}

    def observe(self, sample: LabelledBatch, prequential: View) -> None:
        """Learn from predictions that were made before their period was learned."""
        rows, labels, _, means = self._labelled(sample, prequential.links)
        if not len(rows) or not (unit := float(self.unit)):
            return
        ids, weight = sample.ids[rows], sample.weight[rows]
        errors = Residuals.of(self.kind, labels, means, weight, unit)
        first = originals(ids, None if sample.time is None else sample.time[rows], means)
        groups = [errors.by(column * first) for column in ids.T]
        self.rows.add_(len(rows))
        self.repeated.add_(torch.tensor([len(group) for group in groups]).to(self.repeated))
        kept = float(np.exp(-len(rows) / min(_MEMORY, int(self.rows) / 3)))
        if self.evidence:
            self.evidence.learn(groups, self._seen(prequential).cpu().numpy()[:, rows], kept)
        if self.heads:
            before = groups[-1].earlier() if groups else np.zeros((2, len(rows)))
            columns = {
                "label": errors.score + means / unit if self.kind == "amount" else labels,
                "mean": means / unit,
                "score": errors.score,
                "information": errors.information,
                "score_before": before[0],
                "information_before": before[1],
                "weight": weight,
            }
            chosen = slice(None) if len(rows) == len(prequential.links) else rows
            table = self.tables.get("embedded")
            inputs = [values[chosen] for values in self._inputs(prequential)]
            targets = {name: torch.from_numpy(c).to(self.unit) for name, c in columns.items()}
            self.heads.settle(inputs, targets, kept)
            slots = FieldSlots(slots=sample.slots[chosen], tags=sample.tags[chosen])
            self.heads.learn(inputs, targets, (table, slots) if table else None)

    def record(self, batch: LabelledBatch, all_links: Tensor) -> None:
        """Add rows that have been learned to the information on their users and items."""
        rows, labels, links, means = self._labelled(batch, all_links)
        if len(rows) and not self.unit:
            self.unit.fill_(unit_of(self.kind, labels, means))
            self.centre.fill_(float(np.median(links)))
        if self.evidence and (unit := float(self.unit)):
            gained = information(self.kind, means / unit) * batch.weight[rows]
            self.totals[1] += float(gained.sum())
            for ids in batch.ids.T:
                ids = ids[rows]
                np.add.at(self.tables["seen"].rows[:, 0], ids, gained * (ids != 0))

    def close(self) -> float:
        """End a period. Returns the factor by which it grew the total information."""
        before, now = self.totals.tolist()
        self.totals[0] = now
        return now / before if before else 1.0

    def left_out(self) -> dict[str, str]:
        """The estimates that cannot be given yet, each with the reason."""
        if self.rows < _FEWEST_ROWS:
            reason = (
                f"it learns from errors on periods after the first, and has had {int(self.rows)} "
                f"such rows with a label that varies, of the {_FEWEST_ROWS} that it needs."
            )
            return dict.fromkeys(self._wanted, reason)
        scarce = {
            role: f"it compares rows of the same {role}, and {count} {role}s had several in one "
            f"period, of the {_FEWEST_IDS} that it needs."
            for role, count in zip(self.roles, self.repeated.tolist(), strict=True)
            if count < _FEWEST_IDS
        }
        if not self.roles:
            scarce["item"] = "it compares rows of the same id, and [log] names no `user` or `item`."
        reasons = {
            "link_sd": next(iter(scarce.values()), None),
            "item_link_sd": scarce.get("item"),
            "prior_variance": self._repeats and scarce.get(["item", *self.roles][-1]),
        }
        return {name: why for name, why in reasons.items() if why and name in self._wanted}

    def summary(self) -> dict[str, Any]:
        """What `inspect` shows and `evaluate` needs."""
        curves = self.evidence.curves.tolist() if self.evidence else []
        return {
            "rows": int(self.rows),
            "unit": float(self.unit),
            "repeated": dict(zip(self.roles, self.repeated.tolist(), strict=True)),
            "curves": dict(zip(self.roles, curves, strict=False)),
        }

    def _labelled(
        self, batch: LabelledBatch, all_links: Tensor
    ) -> tuple[Array, Array, Array, Array]:
        """The rows that have a label and a prediction, and their labels, links and means."""
        labels, links = batch.labels[:, self.index], all_links[:, self.index].cpu().numpy()
        rows = np.flatnonzero(~np.isnan(labels + links) & (batch.weight > 0))
        return rows, labels[rows], links[rows], from_link(self.kind, links[rows])

    def _seen(self, view: View) -> Tensor:
        return view.tables[self.seen_name].flatten(1).T

    def _inputs(self, view: View) -> list[Tensor]:
        link = view.links[:, self.index] - self.centre
        link = link / (float(self.unit) or 1.0) if self.kind == "real" else link
        if view.crossed is not None and view.hidden is not None:
            features = [view.crossed, view.hidden]
        elif (embedded := view.tables.get(self._embedded_name)) is not None:
            features = [embedded.flatten(1), view.numbers]
        else:
            features = [view.numbers]
        features.append(link.clamp(-_FARTHEST, _FARTHEST)[:, None])
        return [each for each in features if each.shape[1]]
