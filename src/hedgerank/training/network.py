"""The ranker and the signals as one module: what is trained, saved and exported."""

import io
import warnings
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hedgerank.config import Config
from hedgerank.core.arrays import Array
from hedgerank.core.batches import Batch
from hedgerank.core.links import from_link
from hedgerank.core.saved import SavedArrays
from hedgerank.features.layout import FACTS, Layout
from hedgerank.ranker.embeddings import SparseTable
from hedgerank.ranker.ranker import Ranker
from hedgerank.signals.base import Context, Signal, View
from hedgerank.state.posterior_fields import PARTS

_BLOCK = 2048  # rows whose activations fit in the cache
_DIRECT = ("slots", "numbers", "facts", "given", "position")  # graph inputs taken from a batch


@contextmanager
def seeded(*parts: int | str) -> Iterator[np.random.Generator]:
    """Random numbers, in torch too, that depend on these values alone and disturb no others."""
    rng = np.random.default_rng(
        [zlib.crc32(p.encode()) if isinstance(p, str) else p for p in parts]
    )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(rng.integers(1 << 62)))
        yield rng


class Network(nn.Module):
    """Everything that has weights."""

    def __init__(self, config: Config, layout: Layout, device: torch.device) -> None:
        super().__init__()
        self.config, self.layout, self.device = config, layout, device
        seed = config.training.seed
        with seeded(seed, "ranker"):
            built_in = any(not task.prediction for task in config.tasks.values())
            self.ranker = Ranker(config, layout, device) if built_in else None
        context = Context(config=config, layout=layout, ranker=self.ranker, device=device)
        self.signals: dict[str, Signal] = {}
        self.tables: dict[str, SparseTable] = {"ranker": self.ranker.table} if self.ranker else {}
        for name, section in config.signals.items():
            with seeded(seed, name):
                signal = self.signals[name] = section.module("signal").build(name, context)
            self.add_module(f"signal:{name}", signal)
            self.tables |= {f"{name}.{key}": table for key, table in signal.tables.items()}

    def state(self, size: int) -> SavedArrays:
        """The arrays that `restore` needs, for a vocabulary of this size."""
        weights = {name: tensor.cpu().numpy() for name, tensor in self.state_dict().items()}
        tables = {f"tables/{name}": table.state(size) for name, table in self.tables.items()}
        corrections = self.ranker.corrections.state() if self.ranker else {}
        return SavedArrays.of({"weights": weights, "corrections": corrections, **tables})

    def restore(self, saved: SavedArrays, notes: Mapping[str, Any]) -> None:
        """Take on a saved state, and each signal's notes."""
        weights = {name: torch.from_numpy(a.copy()) for name, a in saved.under("weights").items()}
        for name, buffer in self.named_buffers():
            if name in weights and buffer.shape != weights[name].shape:
                buffer.data = weights[name].to(buffer.device)
        self.load_state_dict(weights)
        for name, table in self.tables.items():
            table.restore(saved.under(f"tables/{name}"))
        if self.ranker:
            self.ranker.corrections.restore(saved.under("corrections"))
        for name, signal in self.signals.items():
            signal.notes = notes[name]

    def on_cpu(self) -> Network:
        """A copy of the weights on the CPU. Its tables hold only the unknown id."""
        copy = Network(self.config, self.layout, torch.device("cpu"))
        copy.restore(self.state(1), {name: signal.notes for name, signal in self.signals.items()})
        return copy

    def drop(self, name: str) -> None:
        """Go on without a signal, which another process trains."""
        for key in self.signals.pop(name).tables:
            del self.tables[f"{name}.{key}"]
        delattr(self, f"signal:{name}")

    def resize(self, size: int, evicted: Array) -> None:
        """Follow the vocabulary."""
        for table in self.tables.values():
            table.resize(size, evicted)
        if not len(evicted):
            return
        if self.ranker:
            self.ranker.corrections.forget(evicted)
        for signal in self.signals.values():
            signal.forget(evicted)

    @torch.no_grad()
    def view(self, batch: Batch) -> View:
        """A batch through the ranker as it is now."""
        inputs = self._inputs(batch)
        pieces = zip(*(tensor.split(_BLOCK) for tensor in inputs.values()), strict=True)
        ranked = [self._rank(dict(zip(inputs, block, strict=True))) for block in pieces]
        joined = (
            None if each[0] is None else torch.cat(each) for each in zip(*ranked, strict=True)
        )
        return self._view(inputs, *joined)

    @torch.no_grad()
    def links(self, batch: Batch) -> Tensor:
        """`view(batch).links`, at less cost."""
        return torch.cat([self._rank(self._inputs(each))[0] for each in batch.blocks(_BLOCK)])

    def forward(self, *inputs: Tensor) -> Tensor:
        """The scoring graph: the inputs that `export` lists, to [columns, n]."""
        names = [*_DIRECT, "explained", "noise", *self.tables]
        columns = self._columns(dict(zip(names, inputs, strict=True)))
        return torch.stack([column.float() for column in columns.values()] or [inputs[2][:, 0]])

    def export(self) -> tuple[bytes, dict[str, Any]]:
        """The ONNX graph, and a description of its tables and columns.

        The tracing exporter is used because it takes a fifth of the time of the default one, and
        does not load the compiler. It traces on the CPU, where the graph will run.
        """
        if self.device.type != "cpu":
            return self.on_cpu().export()
        inputs = self._inputs(self._blank_batch())
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            columns = self._columns(inputs)
            graph = io.BytesIO()
            torch.onnx.export(
                self,
                tuple(inputs.values()),
                graph,  # type: ignore[arg-type]
                input_names=list(inputs),
                output_names=["columns"],
                dynamic_axes={name: {0: "n"} for name in inputs} | {"columns": {1: "n"}},
                opset_version=18,
                dynamo=False,
            )
        return graph.getvalue(), {
            "tables": {name: table.fields for name, table in self.tables.items()},
            "columns": {
                n: "flag" if c.dtype == torch.bool else "number" for n, c in columns.items()
            },
            "left_out": {c: why for s in self.signals.values() for c, why in s.left_out().items()},
        }

    def _blank_batch(self, size: int = 3) -> Batch:
        layout = self.layout
        return Batch(
            slots=np.zeros((size, layout.categorical), np.int64),
            tags=np.zeros((size, len(layout.fields) - layout.categorical, 1), np.int64),
            numbers=np.zeros((size, len(layout.numbers)), np.float32),
            facts=np.zeros((size, len(FACTS)), np.float32),
            given=np.zeros((size, len(self.config.tasks)), np.float32),
            position=np.zeros(size, np.int64),
        )

    def _inputs(self, batch: Batch) -> dict[str, Tensor]:
        inputs = {name: torch.from_numpy(getattr(batch, name)).to(self.device) for name in _DIRECT}
        if (explained := batch.explained) is None:
            tasks = len(self.layout.posteriors.uncertain) if self.layout.posteriors else 0
            explained = np.zeros((len(batch), tasks, len(PARTS)), np.float32)
        inputs["explained"] = torch.from_numpy(explained).to(self.device)
        inputs["noise"] = torch.rand(len(batch)).to(self.device)
        return inputs | {name: t.read(batch, self.device) for name, t in self.tables.items()}

    def _rank(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, Any, Any]:
        links, hidden, crossed = inputs["given"], None, None
        if self.ranker:
            own, hidden, crossed = self.ranker(
                inputs["ranker"], inputs["numbers"], inputs["position"]
            )
            built_in = torch.from_numpy(self.ranker.built_in).to(self.device)
            links = own if self.ranker.built_in.all() else torch.where(built_in, own, links)
        return links, hidden, crossed

    def _view(self, inputs: Mapping[str, Tensor], links: Any, hidden: Any, crossed: Any) -> View:
        return View(
            **{name: inputs[name] for name in ("slots", "numbers", "facts", "position", "noise")},
            explained=inputs["explained"],
            links=links,
            embedded=inputs.get("ranker"),
            crossed=crossed,
            hidden=hidden,
            tables={name: inputs[name] for name in self.tables if name != "ranker"},
        )

    def _columns(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        view = self._view(inputs, *self._rank(inputs))
        columns = {
            name: from_link(task.kind, view.links[:, index], torch)
            for index, (name, task) in enumerate(self.config.tasks.items())
            if not task.prediction
        }
        for signal in self.signals.values():
            left_out = signal.left_out()
            columns |= {name: c for name, c in signal(view).items() if name not in left_out}
        return columns
