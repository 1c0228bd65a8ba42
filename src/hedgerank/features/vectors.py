"""Users' own vectors, such as embeddings, at a width and on a scale that a network learns from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Self

import numpy as np

from hedgerank.config.sections import Features
from hedgerank.core.arrays import Array
from hedgerank.core.errors import DataError
from hedgerank.core.keys import mix
from hedgerank.core.saved import SavedArrays
from hedgerank.io.sources import Source

BOUND = 8.0  # of each number that the network reads
_LARGEST = 1e100  # so that squares stay finite
_SAMPLE = 2048  # distinct vectors
_SAMPLED_BLOCKS = 64  # of a few thousand vectors each
_ITERATIONS = 4


@dataclass(frozen=True)
class Projection:
    """(vector − centre) @ weights: the leading principal components, with entries of about ±1/2.

    It is fixed by the first `fit`, since changing it would change the meaning of what was learned.
    """

    centre: Array  # [width]
    weights: Array  # [width, dimensions]

    @classmethod
    def of(cls, sample: Array, dimensions: int) -> Self:
        """The projection for vectors like the rows of `sample`. Narrow ones keep their axes."""
        sample = sample.clip(-_LARGEST, _LARGEST)
        centre, width = np.median(sample, axis=0), sample.shape[1]
        offsets = sample - centre
        # A vector that is unusually far out counts as if it were at the usual distance.
        lengths = np.linalg.norm(offsets, axis=1, keepdims=True)
        usual = float(np.median(lengths[lengths > 0])) if lengths.any() else 1.0
        offsets /= np.maximum(lengths, usual)
        axes = np.eye(width) if width <= dimensions else _principal_axes(offsets, dimensions)
        spread = usual * np.sqrt(np.square(offsets @ axes).mean()) or 1.0
        return cls(centre, axes / (2 * spread))

    @property
    def width(self) -> int:
        """How many numbers a vector has as it is given."""
        return self.weights.shape[0]

    @property
    def dimensions(self) -> int:
        """How many the network reads."""
        return self.weights.shape[1]

    def __call__(self, vectors: Array) -> Array:
        """The rows of a matrix, projected."""
        projected = (vectors.clip(-_LARGEST, _LARGEST) - self.centre) @ self.weights
        return projected.clip(-BOUND, BOUND).astype(np.float32)


def saved_projections(features: Features, saved: SavedArrays) -> dict[str, Projection]:
    """Each vector feature's projection, from what `fit_projections` gave."""
    return {
        name: Projection(**saved.under(str(index))) for index, name in enumerate(features.vectors)
    }


def fit_projections(features: Features, sources: Sequence[Source]) -> SavedArrays:
    """The arrays of each vector feature's projection, from the first vectors in some sources."""
    return SavedArrays.of(
        {
            str(index): vars(Projection.of(_sample(name, sources), features.vector_dimensions))
            for index, name in enumerate(features.vectors)
        }
    )


def _sample(name: str, sources: Sequence[Source]) -> Array:
    """The distinct vectors with the lowest hashes, so that neither order nor repeats matter."""
    sample = None
    for block in islice(_blocks(name, sources), _SAMPLED_BLOCKS):
        joined = block if sample is None else np.vstack([sample, block])
        hashes = mix(joined.view(np.uint64).cumsum(axis=1, dtype=np.uint64)).sum(axis=1)
        sample = joined[np.unique(hashes, return_index=True)[1][:_SAMPLE]]
    if sample is None:
        raise DataError(
            f'"{name}" is listed under `vectors`, but no file or frame of the log or of the tables '
            "has a vector in such a column. `fit` needs some, to find their width and scale."
        )
    return sample


def _blocks(name: str, sources: Sequence[Source]) -> Iterator[Array]:
    width = None
    for source in sources:
        for chunk in source.chunks([name]) if source.has(name) else ():
            for vectors in chunk.vectors(name, width):
                width = vectors.matrix.shape[1]
                yield vectors.matrix


def _principal_axes(offsets: Array, count: int) -> Array:
    """By subspace iteration. With too few rows to span them, the other axes are arbitrary."""
    axes = np.random.default_rng(0).normal(size=(offsets.shape[1], count))
    for _ in range(_ITERATIONS):
        axes = np.linalg.qr(offsets.T @ (offsets @ axes) + 1e-6 * axes).Q
    return axes
