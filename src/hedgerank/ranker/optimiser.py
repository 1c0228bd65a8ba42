"""Adam with a running average of the weights, on one flat vector."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from hedgerank.ranker.group import ALONE, ProcessGroup


class Adam(nn.Module):
    """Updates all of a small network's weights in a few operations, and saves with the network.

    Outside `learning()` the network holds the average of its recent weights, which is better
    calibrated than the last step's. Build it once the network is on its device.
    """

    def __init__(
        self, parameters: Iterable[nn.Parameter], rate: float, *, decay: float = 0.0
    ) -> None:
        super().__init__()
        self.rate, self.decay = rate, decay
        self._weights = list(parameters)
        self._flat = nn.utils.parameters_to_vector(self._weights).detach()
        nn.utils.vector_to_parameters(self._flat, self._weights)  # now views of the one vector
        self.latest = nn.Buffer(self._flat.clone())
        self.first = nn.Buffer(torch.zeros_like(self._flat))
        self.second = nn.Buffer(torch.zeros_like(self._flat))
        self.steps = nn.Buffer(torch.zeros((), dtype=torch.int64))
        self._average, self._step, self._horizon = self._flat, 0, 1.0

    @contextmanager
    def learning(self, horizon: float) -> Iterator[None]:
        """Put the latest weights in place for `step`, and average over about `horizon` steps."""
        self._average, self._step, self._horizon = self._flat.clone(), int(self.steps), horizon
        self._flat.copy_(self.latest)
        try:
            with torch.enable_grad():
                yield
        finally:
            self.latest.copy_(self._flat)
            self._flat.copy_(self._average)
            self.steps.fill_(self._step)

    def step(
        self,
        output: Tensor,
        slope: Tensor | None = None,
        inputs: Sequence[Tensor] = (),
        *,
        group: ProcessGroup = ALONE,
    ) -> Sequence[Tensor]:
        """Descend a loss, or an output given the loss's `slope` in it.

        Returns the gradients of `inputs`, such as rows read from a `SparseTable`.
        """
        sources = [*self._weights, *inputs]
        gradients = torch.autograd.grad(output, sources, slope, materialize_grads=True)
        flat = torch.cat([each.reshape(-1) for each in gradients[: len(self._weights)]])
        self._descend(group.mean(flat))
        return gradients[len(self._weights) :]

    def _descend(self, gradient: Tensor) -> None:
        self._step += 1
        first = self.first.lerp_(gradient, 0.1)
        second = self.second.lerp_(gradient.square_(), 0.001)
        rate = self.rate * (1 - 0.999**self._step) ** 0.5 / (1 - 0.9**self._step)
        if self.decay:
            self._flat.mul_(1 - self.rate * self.decay)
        self._flat.addcdiv_(first, second.sqrt().add_(1e-8), value=-rate)
        self._average.lerp_(self._flat, min(1.0, max(1 / self._horizon, 5 / self._step)))
