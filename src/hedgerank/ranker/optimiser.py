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
        self._gradient = torch.zeros_like(self._flat)
        self.latest = nn.Buffer(self._flat.clone())
        self.first = nn.Buffer(torch.zeros_like(self._flat))
        self.second = nn.Buffer(torch.zeros_like(self._flat))
        self.steps = nn.Buffer(torch.zeros((), dtype=torch.int64))
        self._average, self._step, self._horizon = self._flat, 0, 1.0

    @contextmanager
    def learning(self, horizon: float) -> Iterator[None]:
        """Put the latest weights in place for steps, and average over about `horizon` steps."""
        self._average, self._step, self._horizon = self._flat.clone(), int(self.steps), horizon
        self._flat.copy_(self.latest)
        gradients = self._gradient.split([each.numel() for each in self._weights])
        for weights, gradient in zip(self._weights, gradients, strict=True):
            weights.grad = gradient.view_as(weights)
        try:
            with torch.enable_grad():
                yield
        finally:
            self.latest.copy_(self._flat)
            self._flat.copy_(self._average)
            self.steps.fill_(self._step)

    def step(
        self, output: Tensor, gradient: Tensor | None = None, inputs: Sequence[Tensor] = ()
    ) -> Sequence[Tensor]:
        """Descend a loss, or an output given the loss's `gradient` in it, by autograd.

        Returns the gradients of `inputs`, such as rows read from a `SparseTable`.
        """
        # Handing autograd the gradient itself would make it import SymPy, which takes a second.
        loss = output if gradient is None else (output * gradient.detach()).sum()
        found = torch.autograd.grad(loss, [*self._weights, *inputs], materialize_grads=True)
        torch.cat([each.reshape(-1) for each in found[: len(self._weights)]], out=self._gradient)
        self.descend()
        return found[len(self._weights) :]

    def descend(self, *, size: float = 1, speed: float = 1, group: ProcessGroup = ALONE) -> None:
        """Descend the gradient of a mean loss that the weights' `grad` holds, and clear that.

        Args:
            size: The batch's rows over those of a full batch. Adam would make as long a step
                from two rows as from thousands, so both the gradient and the step's part in the
                average are scaled by this. Each row then counts the same in any batch.
            speed: A factor on the learning rate.
            group: The processes whose gradients are averaged.
        """
        self._step += 1
        gradient = group.mean(self._gradient).mul_(size)
        first = self.first.lerp_(gradient, 0.1)
        second = self.second.lerp_(gradient.square_(), 0.001)
        rate = speed * self.rate * (1 - 0.999**self._step) ** 0.5 / (1 - 0.9**self._step)
        if self.decay:
            self._flat.mul_(1 - self.rate * self.decay)
        self._flat.addcdiv_(first, second.sqrt().add_(1e-8), value=-rate)
        self._average.lerp_(self._flat, min(1.0, size * max(1 / self._horizon, 5 / self._step)))
        self._gradient.zero_()
