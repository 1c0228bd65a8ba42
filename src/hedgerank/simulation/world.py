"""What every world shares: days, logs, files and copies."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, Self

import numpy as np
import polars as pl
import polars.selectors as cs

from hedgerank.core.errors import ConfigError, RefusedError, suggest
from hedgerank.simulation.audience import MAX_USERS, Audience, midnight
from hedgerank.simulation.draws import Array, Chance
from hedgerank.simulation.validation import check_range, refuse, whole

FILE_FORMATS = ("csv", "parquet")


class World(ABC):
    """Users who send requests each day, react to the answers, and return or leave.

    A day is `requests()`, `respond(...)` and `next_day()`. The rules are in docs/simulator.md.
    """

    def __init__(
        self,
        *,
        users: int,
        new_users_per_day: int | None,
        rows_per_request: int,
        seed: int,
        audience: type[Audience] = Audience,
    ) -> None:
        check_range(1, MAX_USERS // 2, users=users)
        check_range(0, new_users_per_day=new_users_per_day, seed=seed)
        self.day, self.seed = 0, seed
        self._chance = Chance(seed)
        self._audience = audience(self._chance)
        self._new_users = round(users / 200) if new_users_per_day is None else new_users_per_day
        self._rows_per_request = rows_per_request
        self._begin_day(users)

    @abstractmethod
    def users(self) -> pl.DataFrame:
        """What the platform knows of everyone who has joined so far."""

    @abstractmethod
    def items(self) -> pl.DataFrame:
        """What the platform knows of every item so far."""

    @abstractmethod
    def truth(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows, with the exact means of their outcomes as `true_*` columns."""

    @abstractmethod
    def requests(self) -> pl.DataFrame:
        """One row for each candidate of each of today's requests."""

    @abstractmethod
    def logging_policy(self) -> pl.DataFrame:
        """The built-in policy's answer to today's requests, with its `propensity`."""

    @abstractmethod
    def respond(self, answers: pl.DataFrame, /) -> pl.DataFrame:
        """Show the answers to some or all of today's requests, and return their log in order."""

    @abstractmethod
    def _grow(self, new_users: int) -> None:
        """Create today's new users and items."""

    def _experience(self, felt: pl.DataFrame) -> pl.DataFrame:
        """Each `user_id` and their `experience`, from what `respond` recorded today.

        A column `patience` holds the chance that an occasional user puts up with the day.
        """
        return felt

    def next_day(self) -> None:
        """Let today's experience change who comes back, and bring in new users and items."""
        if self._felt:
            users = self._experience(pl.concat(self._felt))
            user = users["user_id"].to_numpy()
            self._audience.settle(self.day, user, users["experience"].to_numpy())
            if "patience" in users:
                self._audience.lose_patience(self.day, user, users["patience"].to_numpy())
        self.day += 1
        self._begin_day(self._new_users)

    def copy(self) -> Self:
        """An independent world in the same state and with the same luck, for another arm."""
        return copy.deepcopy(self)

    def state(self) -> pl.DataFrame:
        """Each user's hidden `mood`, today's `visit_chance`, and `has_left`."""
        return pl.DataFrame(
            {
                "user_id": np.arange(len(self._audience)),
                "mood": self._audience.traits["mood"].copy(),
                "visit_chance": self._audience.visit_chance(self.day),
                "has_left": self._audience.traits["has_left"].copy(),
            }
        )

    def log(self, days: int = 1, *, rows_per_day: int | None = None) -> pl.DataFrame:
        """Live through the next days under the logging policy; their log, in order of time."""
        return pl.concat(self._live(days, rows_per_day))

    def write(
        self,
        folder: str | Path,
        days: int,
        *,
        rows_per_day: int | None = None,
        file_format: Literal["csv", "parquet"] = "csv",
    ) -> list[Path]:
        """Write the next days to `logs/DATE`, and the tables `users` and `items`; the log files."""
        if file_format not in FILE_FORMATS:
            hint = suggest(file_format, FILE_FORMATS)
            raise ConfigError(f'Simulation: there is no file format "{file_format}". {hint}')
        files = []
        for log in self._live(days, rows_per_day):
            date = datetime.fromtimestamp(midnight(self.day - 1) / 1000, UTC).date()
            files.append(Path(folder, "logs", f"{date}.{file_format}"))
            _write(log, files[-1])
        _write(self.users(), Path(folder, f"users.{file_format}"))
        _write(self.items(), Path(folder, f"items.{file_format}"))
        return files

    def _live(self, days: int, rows_per_day: int | None) -> Iterator[pl.DataFrame]:
        check_range(1, days=days, rows_per_day=rows_per_day)
        if self._answered.any():
            raise RefusedError("Simulation: today is partly answered. Call next_day() first.")
        for _ in range(days):
            if rows_per_day is not None:
                self._open(max(1, round(rows_per_day / self._rows_per_request)))
            log = self.respond(self.logging_policy())
            self.next_day()
            yield log.sort("time_ms", maintain_order=True)

    def _begin_day(self, new_users: int) -> None:
        self._audience.admit(new_users, self.day)
        self._grow(new_users)
        self._open()

    def _open(self, total: int | None = None) -> None:
        self._requests = self._audience.requests(self.day, total=total)
        self._answered = np.zeros(len(self._requests), bool)
        self._felt: list[pl.DataFrame] = []

    def _find_requests(self, answers: pl.DataFrame) -> Array:
        """Each answer's row among today's requests, which must still be waiting."""
        asked, known = whole(answers, "request_id"), self._requests["request_id"].to_numpy()
        row = np.searchsorted(known, asked)
        unknown = np.append(known, -1)[row] != asked
        refuse(answers, "request_id", unknown, "is not today's. Take ids from requests().")
        why = "was already answered. Send all the rows of a request in one call."
        refuse(answers, "request_id", self._answered[row], why)
        return row

    def _record(self, row: Array, felt: pl.DataFrame) -> None:
        self._answered[row] = True
        self._felt.append(felt)


def named(names: tuple[str, ...], index: Array) -> pl.Series:
    return pl.Series(names).gather(index)


def _write(frame: pl.DataFrame, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        frame.write_parquet(path)
    else:
        frame.with_columns(cs.list().list.join(",")).write_csv(path)
