"""The sufficient statistics of the posterior, kept in blocks so that old rows can be dropped.

Rows of one unit are not independent, and a unit may return on any day. Keeping sums for each unit
would take memory without bound, so its scores are added to one of a few buckets, with a random
sign. The buckets' squares then estimate the variance of the total score (a count sketch).
"""

from dataclasses import dataclass

import numpy as np
from torch import nn

from hedgerank.core.arrays import Array
from hedgerank.core.compiled import compiled
from hedgerank.signals.uplift.posterior.saved_array import SavedArray

BUCKETS = 128


@dataclass(frozen=True)
class Totals:
    """One outcome's sums over some rows, with a place for each term."""

    score: Array  # [terms]
    information: Array  # [terms, terms]
    sketches: Array  # [sketches, BUCKETS, terms]

    def of_terms(self, terms: Array) -> Totals:
        """The sums of some terms alone."""
        information = self.information[np.ix_(terms, terms)]
        return Totals(self.score[terms], information, self.sketches[:, :, terms])


class BlockSums(nn.Module):
    """Sums for each block of rows, such as a day's. Their size does not depend on the rows.

    Args:
        outcomes: How many there are.
        sketches: How many estimates of the score's variance each outcome has.
    """

    blocks = SavedArray()  # the number of each block; later rows have higher ones
    counts = SavedArray()  # [blocks, 3]: the rows, the shown rows and the rewarded rows
    scores = SavedArray()  # [blocks, outcomes, terms]
    information = SavedArray()  # [blocks, outcomes, the upper triangle of terms × terms]
    sketches = SavedArray()  # [blocks, outcomes, sketches, BUCKETS, terms]

    def __init__(self, outcomes: int, sketches: int) -> None:
        super().__init__()
        self.blocks, self.counts = np.zeros(0, np.int64), np.zeros((0, 3), np.int64)
        self.scores = np.zeros((0, outcomes, 1))
        self.information = np.zeros((0, outcomes, 1), np.float32)
        self.sketches = np.zeros((0, outcomes, sketches, BUCKETS, 1), np.float32)

    def place_of(self, block: int) -> int:
        """Where a block's sums are. A new block starts at zero."""
        if block not in self.blocks:
            self.blocks = np.append(self.blocks, block)
            self.counts, self.scores, self.information, self.sketches = (
                np.concatenate([sums, np.zeros((1, *sums.shape[1:]), sums.dtype)])
                for sums in (self.counts, self.scores, self.information, self.sketches)
            )
        return int(np.flatnonzero(self.blocks == block)[0])

    def add(
        self,
        place: int,
        outcome: int,
        *,
        terms: Array,
        scores: Array,
        information: Array,
        draws: Array,
    ) -> None:
        """Add rows to a block.

        Args:
            place: What `place_of` gave.
            outcome: Which one these rows speak of.
            terms: [n, terms].
            scores: [sketches, n]. The first is the real score, and the others are only sketched.
            information: [n].
            draws: [n], uniform in [0, 1), and the same for all the rows of a unit.
        """
        weighted = terms * np.sqrt(information, dtype=np.float32)[:, None]
        self.information[place, outcome] += (weighted.T @ weighted)[_triangle(terms.shape[1])]
        self.scores[place, outcome] += scores[0].astype(np.float32) @ terms
        buckets, odd = np.divmod((2 * BUCKETS * draws).astype(np.int64), 2)
        for sketch, signed in zip(
            self.sketches[place, outcome], scores * (1 - 2 * odd), strict=True
        ):
            _add_to_buckets(sketch, buckets, signed.astype(np.float32), terms)

    def keep(self, wanted: Array) -> None:
        """Drop the blocks that a mask leaves out."""
        if not wanted.all():
            self.blocks, self.counts = self.blocks[wanted], self.counts[wanted]
            self.scores, self.information = self.scores[wanted], self.information[wanted]
            self.sketches = self.sketches[wanted]

    def rearrange(self, sources: Array) -> None:
        """Follow a change of terms. `sources` has each term's former place, or -1 if it is new."""
        known = sources >= 0
        rows, columns = _triangle(len(sources))
        places = _places(self.scores.shape[2])[sources[rows], sources[columns]]
        self.information = self.information.take(places, -1) * (known[rows] & known[columns])
        self.scores = self.scores.take(sources, -1) * known
        self.sketches = self.sketches.take(sources, -1) * known

    def totals(self, outcome: int) -> Totals:
        """An outcome's sums over all blocks."""
        score, information, sketches = (
            sums[:, outcome].sum(axis=0, dtype=np.float64)
            for sums in (self.scores, self.information, self.sketches)
        )
        return Totals(score, information[_places(len(score))], sketches)


def _triangle(size: int) -> tuple[Array, Array]:
    rows, columns = np.triu_indices(size)
    return rows, columns


def _places(size: int) -> Array:
    """For each entry of a symmetric matrix, its place in the upper triangle."""
    places, (rows, columns) = np.empty((size, size), np.int64), _triangle(size)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return places


@compiled
def _add_to_buckets(sketch: Array, buckets: Array, scores: Array, terms: Array) -> None:
    for row, bucket in enumerate(buckets):
        total, own, score = sketch[bucket], terms[row], scores[row]
        for term in range(len(own)):
            total[term] += score * own[term]
