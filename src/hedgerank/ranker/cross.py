"""The body of the ranker."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn


class DeepCross(nn.Module):
    """Stacked DCN-v2 (Wang et al., 2021) with low-rank cross layers.

    x ← x₀ ⊙ (U V x + b) + x for each cross layer, then a ReLU network; [n, width] → [n, hidden].
    The weights of the `dormant` inputs start at zero, so that one which was always 0 in
    training (a missing flag, history in a first period) has no effect when it is not.
    """

    def __init__(
        self, width: int, dormant: Sequence[int], layers: int, rank: int, hidden: Sequence[int]
    ) -> None:
        super().__init__()
        self.down = nn.ModuleList(nn.Linear(width, rank, bias=False) for _ in range(layers))
        self.up = nn.ModuleList(nn.Linear(rank, width) for _ in range(layers))
        self.deep = nn.ModuleList(nn.Linear(*sizes) for sizes in pairwise([width, *hidden]))
        with torch.no_grad():
            for layer in self.down:  # embeddings are small, and products of two start smaller
                layer.get_parameter("weight").mul_(4)
            for layer in [*self.down, self.deep[0]]:
                layer.get_parameter("weight")[:, list(dormant)] = 0

    def cross(self, inputs: Tensor) -> Tensor:
        """The cross layers alone."""
        crossed = inputs
        for down, up in zip(self.down, self.up, strict=True):
            if crossed is inputs:  # x₀ ⊙ g + x₀ is x₀ ⊙ (g + 1), which saves a pass over it
                bias = up.get_parameter("bias") + 1
                crossed = inputs * nn.functional.linear(
                    down(inputs), up.get_parameter("weight"), bias
                )
            else:
                crossed = (inputs * up(down(crossed))).add_(crossed)
        return crossed

    def forward(self, crossed: Tensor) -> Tensor:
        """The deep layers, on what `cross` gave."""
        for layer in self.deep:
            crossed = layer(crossed).relu_()
        return crossed

    def differentiated(self, inputs: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """The last hidden layer, computed in the inputs' precision, and its backward pass.

        The backward pass takes the hidden layer's gradient, adds to each weight's `grad`, and
        returns the gradient of the inputs. Written out, it keeps and copies less than autograd.
        """
        down, up, deep = (
            [_Dense(layer, inputs.dtype) for layer in layers]
            for layers in (self.down, self.up, self.deep)
        )
        gates, hidden = [], inputs
        for narrow, widen in zip(down, up, strict=True):
            gates.append(widen.forward(narrow.forward(hidden)))
            hidden = torch.addcmul(hidden, inputs, gates[-1])
        for layer in deep:
            hidden = layer.forward(hidden).relu_()

        def backward(gradient: Tensor) -> Tensor:
            for layer in reversed(deep):
                # The ReLU's gradient in one pass: zero wherever its output is not above zero.
                gradient = torch.ops.aten.threshold_backward(gradient, layer.outputs, 0)
                gradient = layer.backward(gradient)
            through_gates = []
            for narrow, widen, gate in zip(down[::-1], up[::-1], gates[::-1], strict=True):
                through_gates.append(gate.mul_(gradient))
                gradient = narrow.backward(widen.backward(gradient * inputs)).add_(gradient)
            for part in through_gates:
                gradient.add_(part)
            return gradient

        return hidden, backward


class _Dense:
    """One use of a linear layer, in a given precision, with what its backward pass needs."""

    def __init__(self, layer: Any, precision: torch.dtype) -> None:
        self._weight, self._bias = layer.weight, layer.bias
        self._matrix = self._weight.to(precision)

    def forward(self, inputs: Tensor) -> Tensor:
        bias = None if self._bias is None else self._bias.to(inputs.dtype)
        self.inputs, self.outputs = inputs, nn.functional.linear(inputs, self._matrix, bias)
        return self.outputs

    def backward(self, gradient: Tensor) -> Tensor:
        self._weight.grad.add_(gradient.T @ self.inputs)
        if self._bias is not None:
            self._bias.grad.add_(gradient.sum(0))
        return gradient @ self._matrix
