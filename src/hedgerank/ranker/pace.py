"""How the ranker takes a period: the size of its steps, and how far back it remembers."""

from dataclasses import dataclass, replace
from typing import Self

from hedgerank.core.batches import LIST_SIZE

_FEWEST_STEPS = 256  # that a log should give
_SMALLEST_BATCH, _LARGEST_BATCH, _LARGEST_ON_GPU = 16, 4096, 16_384
_MOST_PASSES = 3  # more only fit the noise of a small log
_AVERAGED_SHARE = 0.25  # of a period
_REMEMBERED_PERIODS = 4
_ENOUGH_ROWS = 32_768  # to tell a mean to a few per cent
_ROWS_PER_EVENT = 8  # about, in the lists that are sampled from a log of events


@dataclass(frozen=True, kw_only=True)
class Pace:
    """All sizes are in rows."""

    batch_size: int = _LARGEST_BATCH
    passes: int = 1
    horizon: float = _ENOUGH_ROWS  # over which the weights are averaged
    memory: float = _ENOUGH_ROWS  # over which base rates and the trust in predictions are judged

    @classmethod
    def of(
        cls, rows: int, *, learned: int, total: int, batch_size: int | None, on_gpu: bool
    ) -> Self:
        """The pace for a period.

        Args:
            rows: The period's rows.
            learned: The rows that the model will have learned at the end of the period.
            total: The rows that it will have learned at the end of this `fit` or `update`.
            batch_size: The user's choice, if any.
            on_gpu: Whether batches may be as large as suits a GPU.
        """
        # A small period goes at the pace of an ordinary one, so it has only its share of the say.
        rows = max(1, rows, min(learned // 4, _ENOUGH_ROWS))
        # Batches are small while the model is young, so that a small log makes enough steps. A
        # mature model needs fewer steps in a period.
        for_period = max(rows // 16, min(rows // 4, learned // 1024))
        size = max(_SMALLEST_BATCH, min(learned // _FEWEST_STEPS, for_period))
        size = min(1 << size.bit_length() - 1, _LARGEST_ON_GPU if on_gpu else _LARGEST_BATCH)
        return cls(
            batch_size=batch_size or size,
            passes=min(_MOST_PASSES, -(-_FEWEST_STEPS * _SMALLEST_BATCH // total)),
            horizon=_AVERAGED_SHARE * rows,
            memory=_REMEMBERED_PERIODS * max(rows, _ENOUGH_ROWS // 4),
        )

    def for_lists(self, batch_size: int | None) -> Self:
        """This pace of events, for the lists that are sampled from them. A step has whole lists."""
        size = batch_size or min(16 * self.batch_size, _LARGEST_BATCH)
        size = -(-size // LIST_SIZE) * LIST_SIZE
        return replace(self, batch_size=size, horizon=_ROWS_PER_EVENT * self.horizon)
