"""What the workers send each other, over the process group that Ray Train sets up."""

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from hedgerank.core.arrays import Array
from hedgerank.ranker.group import ALONE, ProcessGroup

_FEWEST_ROWS = 32  # for each worker; every worker takes a smaller step whole


class TorchProcessGroup(ProcessGroup):
    """Worker r of n takes rows r, r + n, … of a chunk, so a step has the rows it has alone."""

    def __init__(self) -> None:
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self.sent = 0  # bytes that this worker has put into exchanges

    def for_steps(self, rows: int) -> ProcessGroup:
        return self if self.size > 1 and rows >= _FEWEST_ROWS * self.size else ALONE

    def share(self, start: int, end: int) -> slice:
        return slice(start + (self.rank - start) % self.size, end, self.size)

    def mean(self, tensor: Tensor) -> Tensor:
        self.sent += tensor.nbytes
        dist.all_reduce(tensor)
        return tensor.div_(self.size)

    def pool(self, slots: Array, sums: Array) -> tuple[Array, Array]:
        packed = np.column_stack([slots.astype(np.int32), sums.view(np.int32)])
        pooled = torch.cat(self._gather_rows(torch.from_numpy(packed))).numpy()
        return pooled[:, 0].astype(np.int64), pooled[:, 1:].view(np.float32)

    def assemble(self, shares: Tensor) -> Tensor:
        parts = self._gather_rows(shares)
        whole = shares.new_empty((sum(map(len, parts)), *shares.shape[1:]))
        for rank, part in enumerate(parts):
            whole[rank :: self.size] = part
        return whole

    def all_gather[T](self, value: T) -> list[T]:
        """Every worker's value, by rank."""
        values = [value] * self.size
        dist.all_gather_object(values, value)
        return values

    def _gather_rows(self, tensor: Tensor) -> list[Tensor]:
        """Every worker's tensor, whatever its length."""
        lengths = [torch.zeros(1, dtype=torch.int64) for _ in range(self.size)]
        dist.all_gather(lengths, torch.tensor([len(tensor)]))
        padded = tensor.new_zeros((max(map(int, lengths)), *tensor.shape[1:]))
        padded[: len(tensor)] = tensor
        self.sent += padded.nbytes + lengths[0].nbytes
        parts = [torch.empty_like(padded) for _ in lengths]
        dist.all_gather(parts, padded)
        return [part[: int(length)] for part, length in zip(parts, lengths, strict=True)]
