"""Hands a `fit` or an `update` to a cluster. Ray and torch load only once it trains."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from hedgerank.cluster.connection import Cluster

if TYPE_CHECKING:
    from hedgerank.training.loop import Loop
    from hedgerank.training.schedule import Period


@dataclass(frozen=True)
class RayDelegate:
    """The `delegate` of a `TrainingRequest` that runs the loop on a Ray cluster."""

    cluster: Cluster

    @classmethod
    def named(
        cls, address: str | None, workers: int | None, threads: int | None, device: str
    ) -> Self | None:
        """The delegate for the cluster that these options name, if any."""
        cluster = Cluster.named(address, workers, threads, device)
        return cls(cluster) if cluster else None

    def __call__(self, loop: Loop, periods: list[Period]) -> list[str]:
        """Run the loop there. Returns a note of what it took."""
        from hedgerank.cluster.training import run_on

        return run_on(self.cluster, loop, periods)
