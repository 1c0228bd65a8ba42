"""Refusing a first log from which nothing can be learned."""

import numpy as np

from hedgerank.config import Config
from hedgerank.core.errors import DataError
from hedgerank.core.rows import LoggedRows


class LearnableCheck:
    """Sees whether any row has a weight, and whether each task's label varies.

    In a log of events it is enough that some event counts for each task.
    """

    def __init__(self, config: Config) -> None:
        self._config, self._has_weight = config, False
        self._values = {name: set[float]() for name, task in config.tasks.items() if task.label}

    def add(self, rows: LoggedRows) -> None:
        """Take note of a chunk."""
        counts = True if rows.weight is None else rows.weight > 0
        self._has_weight |= bool(np.any(counts))
        for name, values in self._values.items():
            if len(values) < 2:
                labels = rows.labels[name]
                known = labels[~np.isnan(labels) & rows.impression & counts]
                values |= {known.min(), known.max()} if len(known) else set()

    def check(self, log_name: str) -> None:
        """Raise a DataError, which begins with the log's name, if nothing can be learned."""
        if not self._has_weight:
            raise DataError(
                f'{log_name}: the weight, "{self._config.log.weight}", is 0 in every row, so '
                "nothing would be learned. Fix it, or remove `weight` from [log]."
            )
        for name, values in self._values.items():
            if self._config.log.of_events:
                if 1 not in values:
                    raise DataError(
                        f'{log_name}: no event counts for task "{name}", since its label, '
                        f'"{self._config.tasks[name].label}", is never true. Fix the label.'
                    )
            elif len(values) < 2:
                found = f"is {min(values):g} in every row" if values else "is missing in every row"
                raise DataError(
                    f'{log_name}: the label of task "{name}", "{self._config.tasks[name].label}", '
                    f"{found}. A ranker needs more than one outcome: log the impressions that "
                    "were ignored too, or fix the label. If the log has only what users did, set "
                    'kind = "events" in [log].'
                )
