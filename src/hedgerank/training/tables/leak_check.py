"""Refusing features of users or items that were computed from the labels about to be learned."""

from collections.abc import Iterator

import numpy as np

from hedgerank.core.arrays import Array, Columns, is_absent
from hedgerank.core.errors import RefusedError
from hedgerank.core.rows import LoggedRows
from hedgerank.features.attributes import is_missing
from hedgerank.features.encoder import Encoder
from hedgerank.training.tables.leakage import LabelTotals
from hedgerank.training.tables.table_sources import TableRecord

_MOST_VARYING = 0.02  # the share of rows that may differ from their id's value in a joined column


class LeakCheck:
    """The leakage check for the features that describe one role.

    Args:
        encoder: The model's.
        role: "user" or "item".
        also_in_log: Whether to judge the features that have been joined to the log, too. One
            that changes from row to row may be an honest running total, and is passed over.
    """

    def __init__(self, encoder: Encoder, role: str, *, also_in_log: bool) -> None:
        self._encoder, self._role, self._totals = encoder, role, LabelTotals()
        types = encoder.parser.types
        self._names = [n for n in encoder.notes["described"][role] if types[n] in ("number", "key")]
        self._also_in_log = also_in_log
        self._joined: Columns = {}  # for each sampled id, its first value in the log
        self._varying = dict.fromkeys(self._names, 0)  # rows that differ from that
        self._rows = 0

    def add(self, rows: LoggedRows) -> None:
        """Take note of a chunk of the log."""
        if not self._names:
            return
        earlier, ids = self._totals.ids, rows.features[self._encoder.config.log.ids[self._role]]
        labels = {
            f'task "{name}"': np.where(rows.impression, values, np.nan)
            for name, values in rows.labels.items()
        }
        sampled, places = self._totals.add(ids, labels)
        self._rows += len(sampled)
        for name in self._names if self._also_in_log else ():
            if name in rows.features or name in self._joined:
                values = self._carried_over(name, earlier)
                if name in rows.features:
                    self._note_values(name, values, places, rows.features[name][sampled])
                self._joined[name] = values

    def judge(self, record: TableRecord, *, force: bool) -> Iterator[str]:
        """Once the role's table is entered: refuse a leak, or with `force` accept it for good."""
        attributes = self._encoder.attributes[self._role]
        columns = attributes.looked_up({attributes.id_column: self._totals.ids}) | self._joined
        suspects = {
            name: columns[name]
            for name in self._names
            if name not in record.accepted_leaks
            and self._varying[name] <= _MOST_VARYING * self._rows
        }
        of_events = self._encoder.config.log.of_events and self._role == "item"
        if not (leaks := self._totals.leaking(suspects, of_events=of_events)):
            return
        listed = ", ".join(f'"{name}" ({outcome})' for name, outcome in leaks.items())
        fault = (
            f"These features of the {self._role}s seem to be computed from the very rows to be "
            f"learned: {listed}."
        )
        if not force:
            raise RefusedError(
                f"{fault} They predict the outcomes of rarely seen {self._role}s better than "
                "anything known beforehand could, so the model would look good in `evaluate` and "
                "rank badly. Take them out of [features]: the model keeps its own counts for each "
                f"{self._role}. If they were known before these rows, use --force."
            )
        record.accepted_leaks += leaks
        yield f"{fault} They are used, as asked."

    def _carried_over(self, name: str, earlier_ids: Array) -> Array:
        """The values so far, for the ids that are in the sample now."""
        ids = self._totals.ids
        values = self._encoder.parser.unknown(name, len(ids))
        if name in self._joined:
            places = np.searchsorted(ids, earlier_ids)
            values[places[places < len(ids)]] = self._joined[name][places < len(ids)]
        return values

    def _note_values(self, name: str, values: Array, places: Array, given: Array) -> None:
        is_given = ~is_absent(given) & ~is_missing(given)
        places, given = places[is_given], given[is_given]
        is_first = is_missing(values[places])
        values[places[is_first]] = given[is_first]
        self._varying[name] += int(np.count_nonzero(values[places] != given))
