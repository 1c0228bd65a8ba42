"""One version of a model, and its three files."""

import json
import os
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors.numpy import save_file

from hedgerank.core.errors import ModelError
from hedgerank.core.saved import SavedArrays
from hedgerank.scoring.migration import from_format_1
from hedgerank.scoring.relocation import relocated

FORMAT = 2

_MANIFEST, _GRAPH, _ARRAYS = "manifest.json", "graph.onnx", "arrays.safetensors"
_KINDS = {"F": "f", "I": "i", "U": "u"}


class NewerFormatError(ModelError):
    """A version is sound, for all that is known, but was written by a later hedgerank."""


@dataclass(frozen=True)
class Snapshot:
    """All that scoring and further training need. Never changed once made."""

    manifest: dict[str, Any]
    graph: bytes
    arrays: SavedArrays

    @property
    def version(self) -> str:
        """The number of the update, and a digest of what it learned."""
        return self.manifest["version"]

    def write(self, folder: Path) -> None:
        """Write the files into an empty folder, through to the disk."""
        arrays = {name: np.require(array, requirements="C") for name, array in self.arrays.items()}
        save_file(arrays, folder / _ARRAYS)
        (folder / _GRAPH).write_bytes(self.graph)
        (folder / _ARRAYS).chmod((folder / _GRAPH).stat().st_mode)
        files = {
            "arrays_bytes": (folder / _ARRAYS).stat().st_size,
            "arrays_crc": _checksum(folder / _ARRAYS),
            "graph_crc": zlib.crc32(self.graph),
        }
        manifest = {"format": FORMAT} | self.manifest | {"files": files}
        manifest["saved_in"] = os.path.abspath(folder.parent)  # noqa: PTH100 (links stay links)
        (folder / _MANIFEST).write_text(json.dumps(manifest, indent=1), "utf-8")
        for path in (*folder.iterdir(), folder):
            sync(path)

    @classmethod
    def read(cls, folder: Path) -> Self:
        """The version in a folder, checked. Processes share its arrays, as a memory map."""
        try:
            manifest = json.loads((folder / _MANIFEST).read_bytes())
            if (found := manifest.pop("format")) > FORMAT:
                raise NewerFormatError(
                    f"{folder} has model format {found}, and this hedgerank reads up to {FORMAT}. "
                    "Upgrade hedgerank, or go back a version with `hedgerank rollback`."
                )
            files, graph = manifest.pop("files"), (folder / _GRAPH).read_bytes()
            if zlib.crc32(graph) != files["graph_crc"]:
                raise ValueError(f"{_GRAPH} has changed")
            if (size := (folder / _ARRAYS).stat().st_size) != files["arrays_bytes"]:
                raise ValueError(f"{_ARRAYS} has {size} bytes, not {files['arrays_bytes']}")
            arrays = _mapped(folder / _ARRAYS)
            if found == 1:
                from_format_1(manifest, arrays)
                return cls(manifest, graph, arrays)
            if _checksum(folder / _ARRAYS) != files["arrays_crc"]:
                raise ValueError(f"{_ARRAYS} has changed")
            config, saved_in = manifest["config"], manifest.pop("saved_in")
            config["log"] = relocated(config["log"], saved_in, folder.parent)
            return cls(manifest, graph, arrays)
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise ModelError(
                f"{folder} is damaged ({error}). Go back a version with `hedgerank rollback`, or "
                "restore the folder."
            ) from error


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of files, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _checksum(path: Path) -> int:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            crc = zlib.crc32(block, crc)
    return crc


def _mapped(path: Path) -> SavedArrays:
    """A safetensors file as views of a memory map; the library's NumPy reader would copy.

    Nothing writes to the views. They are copy-on-write, and not read-only, because numba would
    compile every function again for read-only arrays.
    """
    data = np.asarray(np.memmap(path, np.uint8, "c"))
    start = 8 + int(data[:8].view("<u8")[0])
    arrays = SavedArrays()
    for name, entry in json.loads(data[8:start].tobytes()).items():
        kind, (first, last) = entry["dtype"], entry["data_offsets"]
        dtype = "?" if kind == "BOOL" else f"<{_KINDS[kind[0]]}{int(kind[1:]) // 8}"
        arrays[name] = data[start + first : start + last].view(dtype).reshape(entry["shape"])
    return arrays
