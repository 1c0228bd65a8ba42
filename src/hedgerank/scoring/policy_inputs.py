"""The columns that a policy reads, from a model's signals, the candidates and the tables."""

from collections.abc import Callable
from operator import itemgetter
from weakref import WeakKeyDictionary

import numpy as np

from hedgerank.core.arrays import Array, Columns, is_absent
from hedgerank.core.errors import ConfigError, DataError, RefusedError
from hedgerank.core.keys import Matching, keys_of_values
from hedgerank.core.rows import Rows
from hedgerank.features.fields import overlaid
from hedgerank.features.requests import lacking
from hedgerank.features.table_fields import KeptTables, TableFields
from hedgerank.policy.estimators import pending_of
from hedgerank.policy.fields import CandidateField, FieldUse, FieldValues
from hedgerank.policy.policy import Policy
from hedgerank.policy.steps.explore import Explore
from hedgerank.scoring.scorer import Scored, Scorer

# A feature serves a policy as it is if its type and the use are one of these pairs.
_READY = {("number", "number"), ("key", "key"), ("tags", "key")}


_TABLES = WeakKeyDictionary[Scorer, KeptTables]()


def _tables_of(scorer: Scorer) -> KeptTables:
    """A model's tables, which all its policies share."""
    if scorer not in _TABLES:
        saved = scorer.snapshot.arrays.under("fields/tables")
        _TABLES[scorer] = KeptTables(scorer.encoder.parser, saved)
    return _TABLES[scorer]


class _Lookups:
    """Scored rows, with what is looked up for them at most once."""

    def __init__(self, scored: Scored[Rows]) -> None:
        self.rows, self.signals = scored.rows, scored.columns
        self._slots: dict[str, Array] = {}

    def from_table(self, table: TableFields, column: Array) -> Array:
        if table.id_column not in self._slots:
            self._slots[table.id_column] = table.slots(self.rows.features[table.id_column])
        return column.take(self._slots[table.id_column], axis=0)


_Reader = Callable[[_Lookups], Array]


class PolicyInputs:
    """Gives `Policy.rank` its columns. Threads may share it.

    A name is a signal if the model has one so named, else a feature, else a field. A field comes
    with the candidates, or else from the model's tables.

    Args:
        scorer: The model.
        policy: The policy to check against it.

    Attributes:
        policy: With the default value model, if it had none.
        fields: What it reads from candidates besides their features, and expects in `Rows.extra`.
        item_fields: The names of those that the table of items has.
        explored: The tasks for which the policy counts pending impressions.
    """

    def __init__(self, scorer: Scorer, policy: Policy) -> None:
        self._scorer, self._config, self._parser = scorer, scorer.config, scorer.encoder.parser
        self._tables = _tables_of(scorer)
        self._known = self._config.known_columns(self._tables.have)
        self.policy = policy = self._config.adopt(policy, self._tables.have)
        self.timezone = self._config.log.timezone
        self.fields: list[CandidateField] = []
        self.item_fields: set[str] = set()
        self._readers: dict[CandidateField, _Reader] = {}
        self._terms: dict[str, Callable[[FieldValues], Array]] = {}
        self._conditions: dict[str, Callable[[FieldValues], Array]] = {}
        self.explored = {
            step.task
            for step in policy.steps
            if scorer.pending and isinstance(step, Explore) and step.is_upper_bound
        }
        numbers = {*policy.value, *policy.numbers()}
        for name in dict.fromkeys([*policy.value, *policy.names()]):
            if name in scorer.columns:
                continue
            if name in policy.value:
                self._terms[name] = self._compiled(name)
            else:
                use: FieldUse = "number" if name in numbers or self.is_number(name) else "key"
                self._terms[name] = self._column(CandidateField(name, use))
        for step in policy.steps:
            if step.where and step.where_column:
                self._conditions[step.where_column] = self._compiled(step.where)

    def columns(self, scored: Scored[Rows], size: int) -> Columns:
        """Every signal and everything else that the policy reads, for `size` scored rows."""
        pending = {
            pending_of(task): self._scorer.pending_information(scored, task)
            for task in self.explored
        }
        if not self._terms and not self._conditions:
            return scored.columns | pending
        candidates = _Lookups(scored)
        values = {field: read(candidates) for field, read in self._readers.items()}
        with np.errstate(all="ignore"):
            added = {name: term(values) for name, term in self._terms.items()}
            added |= {name: np.abs(test(values)) > 0 for name, test in self._conditions.items()}
        full = {n: c if len(c) == size else c.repeat(size, axis=0) for n, c in added.items()}
        return scored.columns | pending | full

    def is_number(self, name: str) -> bool:
        """See `ColumnTypes`."""
        return name in self._known.numbers

    def is_category(self, name: str) -> bool:
        """See `ColumnTypes`."""
        return name in self._known.categories

    def matching(self, name: str) -> Matching:
        """See `ColumnTypes`."""
        return self._parser.matching(self._config.column_of(name))

    def _compiled(self, text: str) -> Callable[[FieldValues], Array]:
        """A column as numbers, or else an expression."""
        if self._known.is_name(text):
            return self._column(CandidateField(text, "number"))
        from hedgerank.policy.compiled_expressions import (
            CompiledExpression,
        )  # it takes 0.1 s to load

        try:
            expression = CompiledExpression(text, self)
        except ConfigError as error:
            raise ConfigError(f"policy, `{text[:200]}`: {error}") from None
        for field in expression.fields:
            self._column(field)
        return expression.evaluate

    def _column(self, field: CandidateField) -> Callable[[FieldValues], Array]:
        if field not in self._readers:
            self._readers[field] = self._reader(field)
        return itemgetter(field)

    def _reader(self, field: CandidateField) -> _Reader:
        scorer, name = self._scorer, self._config.column_of(field.name)
        if reason := scorer.left_out.get(name):
            raise RefusedError(
                f'The policy needs "{name}", which this model could not learn: {reason} '
                "Update the model with more of the log, or use another policy."
            )
        if name == "activity":
            return self._activity(field)
        if name in scorer.columns:
            return lambda candidates: candidates.signals[name].astype(np.float64)
        if name in self._config.history_columns and not self._came_with_candidates(name):
            return self._history(name)
        learned_as = self._parser.types.get(name)
        if field.matching is None and (learned_as, field.use) in _READY:
            return lambda candidates: candidates.rows.features[name]
        return self._unlearned(field._replace(name=name))

    def _came_with_candidates(self, name: str) -> bool:
        """In a model of format 1, a `when` that names `seen` means the candidates' own field."""
        return bool(self._scorer.encoder.notes["exact_keys"]) and name in self.policy.names()

    def _history(self, name: str) -> _Reader:
        """Raises at once, and not in a request, if the model has kept no such history."""
        scorer, no_ids = self._scorer, np.zeros(0, np.uint64)
        scorer.history_of(Rows(features=dict.fromkeys(self._config.categorical, no_ids)), [name])
        return lambda candidates: scorer.history_of(candidates.rows, [name])[name].astype(float)

    def _activity(self, field: CandidateField) -> _Reader:
        levels = np.array(["low", "high"], object)
        if field.use == "key":
            levels = keys_of_values(levels.tolist(), self.matching("activity"))
        elif field.use != "text":
            raise ConfigError("policy: activity is no number. Write activity = 'low'.")
        return lambda candidates: levels.take(candidates.signals["activity"] == "high")

    def _unlearned(self, field: CandidateField) -> _Reader:
        """A field of the candidates, with what they leave out taken from the table that has it."""
        tables = self._tables.holding(field.name)
        if len(tables) > 1:
            raise ConfigError(
                f'policy: "{field.name}" is in both the table of users and that of items. Rename '
                "it in one of them."
            )
        table, label = next(iter(tables), None), field.label
        try:
            known = table.column(field) if table else None
        except DataError as error:
            raise ConfigError(f"policy: {error}") from None
        self.fields.append(field._replace(optional=table is not None))
        if table and table.id_column == self._config.log.item:
            self.item_fields.add(field.name)

        def read(candidates: _Lookups) -> Array:
            given = candidates.rows.extra.get(label)
            if given is not None and not (gaps := is_absent(given)).any():
                return given
            if table is None or known is None:
                raise lacking("A candidate", field.name)
            found = candidates.from_table(table, known)
            if given is None or gaps.all():
                return found
            found = found if len(found) == len(given) else found.repeat(len(given), axis=0)
            return overlaid(found, ~gaps, given[~gaps])

        return read
