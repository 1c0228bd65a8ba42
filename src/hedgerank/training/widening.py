"""Giving a saved network further inputs, with zero weights, so that it scores as it did."""

import numpy as np
from torch import Tensor

from hedgerank.core.arrays import Array, widen
from hedgerank.core.saved import SavedArrays
from hedgerank.ranker.optimiser import Adam
from hedgerank.signals.debias.signal import DebiasSignal
from hedgerank.signals.uncertainty.baselines import Dropout
from hedgerank.signals.uncertainty.signal import UncertaintySignal
from hedgerank.training.network import Network


def with_new_inputs(network: Network, saved: SavedArrays) -> SavedArrays:
    """The saved state of a network that had fewer `numbers`, padded to fit this one.

    New numbers come last among the inputs of every layer, so zeros are added at the end.
    """
    old, numbers = saved.under("weights"), len(network.layout.numbers)
    new = {name: _padded(old[name], like) for name, like in network.named_parameters()}
    for path, module in network.named_modules():
        if isinstance(module, Adam):
            new |= _optimiser_state(network, path, old)
        elif isinstance(module, Dropout):
            new[f"{path}.masks"] = module.masks.cpu().numpy()
        elif isinstance(module, DebiasSignal):
            width = module.inputs.width
            new |= _kept_rows(path, old, {"numbers": numbers, "inputs": width, "hinges": width})
        elif isinstance(module, UncertaintySignal):
            new |= _kept_rows(path, old, {"numbers": numbers})
    return SavedArrays(saved | SavedArrays.of({"weights": new}))


def _optimiser_state(network: Network, path: str, old: SavedArrays) -> dict[str, Array]:
    """Each of an optimiser's vectors holds its owner's weights, one after another."""
    owner = path.rpartition(".")[0]
    weights = dict(network.get_submodule(owner).named_parameters(prefix=owner))
    cuts = np.cumsum([old[name].size for name in weights])[:-1]
    return {
        vector: np.concatenate(
            [
                _padded(part.reshape(old[name].shape), like).ravel()
                for part, (name, like) in zip(
                    np.split(old[vector], cuts), weights.items(), strict=True
                )
            ]
        )
        for vector in (f"{path}.latest", f"{path}.first", f"{path}.second")
    }


def _kept_rows(path: str, old: SavedArrays, widths: dict[str, int]) -> dict[str, Array]:
    """Those of a signal's matrices that have a column for each input, by their last name."""
    return {
        name: widen(array, [widths[last]])
        for name, array in old.items()
        if name.startswith(f"{path}.")
        and (last := name.rpartition(".")[2]) in widths
        and array.ndim == 2
    }


def _padded(array: Array, like: Tensor) -> Array:
    return widen(array[None], like.shape)[0]
