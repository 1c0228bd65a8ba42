"""The processes that share a training step. Alone, a process has nothing to exchange."""

from torch import Tensor

from hedgerank.core.arrays import Array


class ProcessGroup:
    """A group of one. In a larger group every member makes the same calls, in the same order."""

    size = 1

    def for_steps(self, rows: int) -> ProcessGroup:
        """Who shares steps of this many rows."""
        return self

    def share(self, start: int, end: int) -> slice:
        """This member's rows of a step."""
        return slice(start, end)

    def mean(self, tensor: Tensor) -> Tensor:
        """The mean of the members' tensors, perhaps in place."""
        return tensor

    def pool(self, slots: Array, sums: Array) -> tuple[Array, Array]:
        """The members' slots with their rows of `sums`, one member after another."""
        return slots, sums

    def assemble(self, shares: Tensor) -> Tensor:
        """A value for each row, in order, from each member's values for its shares."""
        return shares


ALONE = ProcessGroup()
