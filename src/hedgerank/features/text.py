"""Text as short vectors, through a Hugging Face sentence encoder in ONNX."""

import hashlib
import importlib
import json
import threading
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hedgerank.core.errors import ConfigError, ModelError

DEFAULT_ENCODER = "Xenova/all-MiniLM-L6-v2"  # sentence-transformers' model of that name, in ONNX
CACHED_TEXTS = 100_000
MAX_CHARACTERS = 16_384  # far more than any encoder's tokens cover; the rest is not tokenised
MAX_TOKENS = 128  # for an encoder that states no limit

WEIGHTS = ("onnx/model.onnx", "model.onnx")
TOKENIZER = "tokenizer.json"
POOLING = "1_Pooling/config.json"
SETTINGS = "sentence_bert_config.json"
FILES = (*WEIGHTS, *(f"{name}_data" for name in WEIGHTS), TOKENIZER, POOLING, SETTINGS)

POOLS: dict[str, Callable[[NDArray[np.float64]], NDArray[np.float64]]] = {
    "cls": lambda tokens: tokens[0],
    "max": lambda tokens: tokens.max(axis=0),
    "mean": lambda tokens: tokens.mean(axis=0),
    "mean_sqrt_len": lambda tokens: tokens.sum(axis=0) / np.sqrt(len(tokens)),
    "weightedmean": lambda tokens: np.average(tokens, 0, np.arange(1, len(tokens) + 1)),
    "lasttoken": lambda tokens: tokens[-1],
}


class TextEncoder:
    """Texts to vectors whose entries have a root mean square of about 1/2; blank text to zeros.

    Nothing is loaded before the first text, and an encoder that is already in Hugging Face's cache
    opens no connection. Given a `revision`, any other version of the encoder is refused. Threads
    may share one instance.
    """

    def __init__(
        self, name_or_folder: str, dimensions: int, *, revision: str | None = None
    ) -> None:
        if dimensions < 1:
            raise ConfigError(f"Text needs at least 1 dimension, but {dimensions} were asked for.")
        self.name_or_folder = name_or_folder
        self.dimensions = dimensions
        self._pinned = revision
        self._lock = threading.Lock()
        self._network: _Network | None = None
        self._vector = lru_cache(CACHED_TEXTS)(self._compute)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy for another process starts empty."""
        return partial(TextEncoder, revision=self._pinned), (self.name_or_folder, self.dimensions)

    @property
    def revision(self) -> str:
        """The encoder's commit, or for a folder a digest of its files. Store it with a model."""
        return self._source[1]

    def encode(self, texts: Sequence[str | None]) -> NDArray[np.float32]:
        """A row for each text, which never depends on the other texts."""
        texts = [text and text[:MAX_CHARACTERS] for text in texts]
        vector: Callable[[str | None], bytes] = self._vector
        if len(texts) > CACHED_TEXTS:  # or early texts might be evicted before they recur
            vector = {text: vector(text) for text in dict.fromkeys(texts)}.__getitem__
        joined = bytearray().join(map(vector, texts))
        return np.frombuffer(joined, np.float32).reshape(-1, self.dimensions)

    def _compute(self, text: str | None) -> bytes:
        vector = np.zeros(self.dimensions, np.float32)
        if text is not None and text.strip():
            with self._lock:
                self._network = self._network or _Network(self._source[0])
            pooled = self._network.embed(text)
            width = len(pooled)
            projected = (projection(width, self.dimensions) * pooled).sum(axis=1)
            vector[: len(projected)] = projected * np.sqrt(width) / 2
        return vector.tobytes()

    @cached_property
    def _source(self) -> tuple[Path, str]:
        """The folder that holds the encoder's files, and their revision."""
        folder = Path(self.name_or_folder).expanduser()
        if not folder.is_dir():
            folder = _fetch(self.name_or_folder, self._pinned)
            return folder, folder.name
        _require_files(folder, self.name_or_folder)
        digest = _digest(folder)
        if self._pinned not in (None, digest):
            raise ModelError(
                f"The text encoder in {folder} is revision {digest}, not {self._pinned}, so its "
                "vectors would mean something else. Restore its files, or fit the model again."
            )
        return folder, digest


@lru_cache
def projection(width: int, dimensions: int) -> NDArray[np.float64]:
    """Up to `dimensions` orthonormal rows of length `width`: a cosine basis with scrambled signs.

    The signs come from a standard hash, not a random generator, so no library upgrade moves them.
    """
    bits = np.frombuffer(hashlib.shake_128(b"hedgerank text").digest(width), np.uint8) & 1
    frequency = np.arange(min(width, dimensions))[:, None] + 0.5
    basis = np.sqrt(2 / width) * np.cos(np.pi / width * frequency * (np.arange(width) + 0.5))
    return basis * (2.0 * bits - 1)


class _Network:
    """The tokenizer, the transformer and its pooling."""

    def __init__(self, folder: Path) -> None:
        from hedgerank.scoring.runtime import open_session

        tokenizers = _extra("tokenizers")
        try:
            tokenizer = tokenizers.Tokenizer.from_file(str(folder / TOKENIZER))
            self.session = open_session(next(folder / n for n in WEIGHTS if (folder / n).exists()))
            settings, pooling = _read(folder / SETTINGS), _read(folder / POOLING)
        except Exception as error:  # neither library has a narrower base class
            raise ModelError(
                f"The text encoder in {folder} cannot be read ({error}). Fetch its files again."
            ) from error
        own_limit = tokenizer.truncation.max_length if tokenizer.truncation else MAX_TOKENS
        tokenizer.truncation = tokenizers.Truncation(settings.get("max_seq_length") or own_limit)
        tokenizer.padding = None
        self.tokenizer = tokenizer.compile()
        self.lower = settings.get("do_lower_case", False)
        self.pools = _pools(pooling)
        self.inputs = [argument.name for argument in self.session.get_inputs()]

    def embed(self, text: str) -> NDArray[np.float64]:
        """The text's unit vector. Texts run alone, since a batch's shape changes the last bits."""
        tokens = self.tokenizer.encode(text.lower() if self.lower else text)
        known = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
            "position_ids": range(len(tokens)),
        }
        feed = {name: np.array([known[name]], np.int64) for name in self.inputs if name in known}
        states = self.session.run(None, feed)[0][0].astype(np.float64)
        pooled = states if states.ndim == 1 else np.concatenate([f(states) for f in self.pools])
        return pooled / (np.sqrt(np.square(pooled).sum()) or 1)


def _pools(config: dict[str, Any]) -> list[Callable[[NDArray[np.float64]], NDArray[np.float64]]]:
    """The poolings that a config asks for, by name or by flags such as pooling_mode_cls_token."""
    named = config.get("pooling_mode") or [
        key.removeprefix("pooling_mode_")
        for key, on in config.items()
        if key.startswith("pooling_mode_") and on
    ]
    modes = [named] if isinstance(named, str) else named or ["mean"]
    modes = [mode.removesuffix("_tokens").removesuffix("_token") for mode in modes]
    if unknown := set(modes) - set(POOLS):
        raise ConfigError(f"The text encoder pools by {unknown}. Use one of: {', '.join(POOLS)}.")
    return [POOLS[mode] for mode in modes]


def _fetch(name: str, revision: str | None) -> Path:
    """The encoder's snapshot in Hugging Face's cache, downloaded only if it is not there."""
    hub = _extra("huggingface_hub")
    _extra("huggingface_hub.constants").__dict__["HF_HUB_DISABLE_TELEMETRY"] = True
    snapshot = partial(hub.snapshot_download, name, revision=revision, allow_patterns=list(FILES))
    try:
        return _require_files(Path(snapshot(local_files_only=True)), name)
    except OSError, ValueError:
        pass
    try:
        folder = Path(snapshot())
    except Exception as error:  # the hub lets its HTTP client's own errors through, as a proxy's
        raise ConfigError(
            f'The text encoder "{name}" is not a folder, and could not be fetched from Hugging '
            f"Face ({str(error).strip()}). Check the name, or download it and give its folder."
        ) from error
    return _require_files(folder, name)


def _require_files(folder: Path, name: str) -> Path:
    if not (folder / TOKENIZER).exists() or not any((folder / n).exists() for n in WEIGHTS):
        raise ConfigError(
            f'The text encoder "{name}" needs {TOKENIZER} and {" or ".join(WEIGHTS)}. '
            f'Export it to ONNX, or use one that has them, such as "{DEFAULT_ENCODER}".'
        )
    return folder


def _digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for name in FILES:
        if (folder / name).exists():
            with (folder / name).open("rb") as file:
                digest.update(name.encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes()) if path.exists() else {}


def _extra(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ConfigError(
            f'Text features need {module}. In the source folder, run: pip install ".[text]"'
        ) from error
