"""Taking in the user and item tables of one `fit` or `update`."""

from collections.abc import Callable, Iterator

from hedgerank.core.rows import LoggedRows
from hedgerank.core.saved import SavedArrays
from hedgerank.features.encoder import Encoder
from hedgerank.training.checks.refusal import refusal
from hedgerank.training.tables.attribute_tables import AttributeTable
from hedgerank.training.tables.kept_tables import TableMerger
from hedgerank.training.tables.leak_check import LeakCheck
from hedgerank.training.tables.table_sources import TableSource, TableSources


class TableIntake:
    """Checks each table, enters its features in the encoder, and keeps its columns for policies.

    Args:
        sources: The tables. Their records are brought up to date.
        saved: What `state` gave in the run before.

    Attributes:
        changed: Whether `enter` found anything that the model must save.
    """

    def __init__(self, sources: TableSources, saved: SavedArrays) -> None:
        self._sources, self._merger = sources, TableMerger(saved)
        self._leak_checks: dict[str, LeakCheck] = {}  # by role
        self._entered: dict[str, AttributeTable] = {}
        self.changed = False

    def state(self) -> SavedArrays:
        """What to pass as `saved` next time."""
        return self._merger.state()

    def observers(self, encoder: Encoder) -> list[Callable[[LoggedRows], None]]:
        """Functions that must be shown each chunk of the log before `enter`, to find leaks."""
        sources = self._sources
        for role in encoder.attributes:
            if sources.is_fit or role in sources.by_role:
                self._leak_checks[role] = LeakCheck(encoder, role, also_in_log=sources.is_fit)
        return [check.add for check in self._leak_checks.values()]

    def enter(self, encoder: Encoder, period: int, *, force: bool) -> list[str]:
        """Take the tables' values, or refuse them. Returns notes for the user.

        Args:
            encoder: Where the features go.
            period: The number of the next period.
            force: Take them even if they look broken, or leak.
        """
        sources, notes = self._sources, list[str]()
        records = sources.state()
        for role, table in sources.by_role.items():
            notes += self._enter_features(encoder, table, period, force=force)
            self._merger.merge(encoder.parser, role, table.sources, configured=table.is_configured)
        changed = [role for role, table in self._entered.items() if table.changed]
        for role, check in self._leak_checks.items():
            if sources.is_fit or role in changed:
                notes += check.judge(sources.records[role], force=force)
        self.changed = bool(changed) or self._merger.changed or sources.state() != records
        return notes

    def coverage(self, encoder: Encoder) -> Iterator[str]:
        """Once the log is learned: a note for each table that matches it poorly."""
        for table in self._entered.values():
            yield from table.coverage(encoder)

    def _enter_features(
        self, encoder: Encoder, table: TableSource, period: int, *, force: bool
    ) -> Iterator[str]:
        role, record = table.role, self._sources.records[table.role]
        columns = list(map(encoder.parser.column, table.features(encoder)))
        if table.is_configured:
            if not force and (lost := [name for name in record.columns if name not in columns]):
                raise refusal(f'{table.name} no longer has the column "{lost[0]}".')
            record.columns = columns
        if not columns:
            yield f"No feature comes from the table of {role}s: list its columns in [features]."
            return
        entered = self._entered[role] = AttributeTable(table, record, encoder)
        entered.enter(period, force=force)
        if entered.changed and not self._sources.is_fit:
            yield f"Read a changed table of {role}s, with {entered.rows:,} rows."
