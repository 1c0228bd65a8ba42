"""NumPy arrays that are saved with a torch module."""

import numpy as np
import torch
from torch import nn

from hedgerank.core.arrays import Array


class SavedArray:
    """An attribute that holds a NumPy array, and keeps it in one of the module's buffers.

    It may be changed in place, or replaced by an array of any shape. Like the per-id tables, it
    stays in main memory on any device.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self._buffer = f"saved_{name}"

    def __get__(self, module: nn.Module, owner: type | None = None) -> Array:
        return module.get_buffer(self._buffer).numpy()

    def __set__(self, module: nn.Module, array: Array) -> None:
        module.register_buffer(self._buffer, torch.from_numpy(np.require(array, requirements="C")))
