"""torch-rechub's DCNv2 at its best: ready tensors, no DataLoader, fused Adam, one pass.

Training seconds are the loop alone; reading and encoding count only towards the whole process.
The ONNX export is a separate step that is never timed. Scoring is in `rechub_onnx`.

The network comes in two sizes. "same" is the like-for-like peer: it has hedgerank's default
dimension, layers and widths. Its cross layer is of full rank, which at this width has about as
many weights as hedgerank's low-rank one. "large" is a size that is common in papers.
"""

import time
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import torch
from torch_rechub.basic.features import DenseFeature, SparseFeature
from torch_rechub.models.ranking import DCNv2

from benchmarks.logs import CATEGORICAL, LABEL, NUMERIC
from benchmarks.peers import tables


@dataclass(frozen=True)
class PeerShape:
    """The dimension of the embeddings, the number of cross layers, and the MLP's widths."""

    dimension: int
    cross_layers: int
    hidden: tuple[int, ...]


SHAPES = {"same": PeerShape(8, 1, (64, 32)), "large": PeerShape(16, 2, (256, 128))}


def network(shape: PeerShape, vocabularies: dict[str, int], numbers: int) -> DCNv2:
    """Full-rank cross layers beside an MLP, for vocabularies of these sizes."""
    features = [
        SparseFeature(name, size + 1, embed_dim=shape.dimension)
        for name, size in vocabularies.items()
    ]
    features.append(DenseFeature("numbers", embed_dim=numbers))
    mlp = {"dims": list(shape.hidden)}
    return DCNv2(features, shape.cross_layers, mlp, use_low_rank_mixture=False)


def fit(
    *,
    train: str,
    model: str,
    threads: int,
    size: str = "large",
    bf16: bool = False,
    batch: int = 2048,
    min_count: int = 3,
) -> dict[str, float]:
    """Train, and save the weights and the encoding in the folder `model`.

    `size` is a key of `SHAPES`. `bf16` is mixed precision: a gain on processors with bfloat16
    instructions, else a loss. Returns the loop's seconds, and the numbers of weights outside the
    embedding tables and in them.
    """
    torch.set_flush_denormal(True)
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    inputs, labels = _tensors(train, model, size, min_count)
    net = _saved_network(model)

    start, cpu_start = time.perf_counter(), time.process_time()
    optimiser = torch.optim.Adam(net.parameters(), lr=0.01, fused=True)
    starts = range(0, len(labels) - 1, batch)  # batch norm cannot learn from a last row alone
    decay = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, len(starts))
    for first in starts:
        rows = slice(first, first + batch)
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            predicted = net({name: values[rows] for name, values in inputs.items()})
        torch.nn.functional.binary_cross_entropy(predicted.float(), labels[rows]).backward()
        optimiser.step()
        optimiser.zero_grad()
        decay.step()
    timing = {"seconds": time.perf_counter() - start, "cpu": time.process_time() - cpu_start}

    torch.save(net.state_dict(), Path(model, "weights.pt"))
    embeddings = sum(weights.numel() for weights in net.embedding.parameters())
    dense = sum(weights.numel() for weights in net.parameters()) - embeddings
    return timing | {"weights": dense, "embedding_weights": embeddings}


def export(*, model: str, threads: int) -> None:
    """Add ``model.onnx`` to a saved model, with torch-rechub's own exporter."""
    from torch_rechub.utils.onnx_export import ONNXExporter

    torch.set_num_threads(threads)
    net = _saved_network(model)
    net.load_state_dict(torch.load(Path(model, "weights.pt")))
    ONNXExporter(net.eval()).export(str(Path(model, "model.onnx")), opset_version=18)


def _saved_network(model: str) -> DCNv2:
    encoding = tables.load_encoding(model)
    sizes = {name: len(values) for name, values in encoding["vocabularies"].items()}
    return network(SHAPES[encoding["size"]], sizes, len(NUMERIC) + len(encoding["nullable"]))


def _tensors(
    train: str, model: str, size: str, min_count: int
) -> tuple[dict[str, torch.Tensor], torch.Tensor]:
    """Ids as codes; numbers through asinh and standardised, with a flag where they are missing."""
    log = tables.read_for_training(train)
    inputs, vocabularies = {}, {}
    for name in CATEGORICAL:
        column = log.drop_in_place(name)
        vocabulary = tables.frequent(column, min_count)
        inputs[name] = column.to_frame().select(tables.coded(name, vocabulary))[name].to_torch()
        vocabularies[name] = vocabulary.to_list()

    log = log.with_columns(pl.col(NUMERIC).cast(pl.Float32).arcsinh())
    means, sds = log.select(NUMERIC).mean().row(0), log.select(NUMERIC).std().row(0)
    nullable = [name for name in NUMERIC if log[name].has_nulls()]
    inputs["numbers"] = numbers = torch.empty(log.height, len(NUMERIC) + len(nullable))
    for place, name in enumerate(nullable, len(NUMERIC)):
        numbers[:, place] = log[name].is_null().to_torch()
    for place, (name, mean, sd) in enumerate(zip(NUMERIC, means, sds, strict=True)):
        numbers[:, place] = ((log.drop_in_place(name) - mean) / sd).fill_null(0).to_torch()

    encoding = {"vocabularies": vocabularies, "means": means, "sds": sds, "nullable": nullable}
    tables.save_encoding(model, encoding | {"size": size})
    return inputs, log[LABEL].cast(pl.Float32).to_torch()
