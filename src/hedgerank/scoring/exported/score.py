"""Scores rows with the exported model in this folder, using only NumPy and ONNX Runtime.

    python score.py < rows.jsonl > scores.jsonl

It follows inputs.json step by step, and is written to be read and ported. A row is a dict of ids,
categories, numbers, tags and vectors, with times in epoch milliseconds and each text as its vector.
"""

import json
import os
import re
import sys
import unicodedata
from datetime import date, datetime
from functools import cache, reduce
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

from hedgerank.core.formulas import bin_of, moderated, scaled

Row = dict[str, Any]

BITS = (1 << 64) - 1
UUID = re.compile(r"[0-9a-f]{32}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
SPELLINGS = {
    **dict.fromkeys(["NA", "N/A", "#N/A", "NULL", "null", "\\N", "None", "NaN", "nan", "<NA>"], ""),
    **dict.fromkeys(["TRUE", "True", "true"], "1"),
    **dict.fromkeys(["FALSE", "False", "false"], "0"),
}


def mix(bits: int) -> int:
    """The SplitMix64 finaliser."""
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 & BITS
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB & BITS
    return bits ^ bits >> 31


def key_of(value: Any, matching: str) -> int:
    """The 64-bit key of an id, a category or a tag. A missing one has key 0."""
    if isinstance(value, np.uint64):  # from a table of attributes, which holds keys
        return int(value)
    whole = isinstance(value, float) and value.is_integer()
    text, spellings = str(int(value) if whole else value).replace("\0", "\1"), SPELLINGS
    if matching == "category":
        text = unicodedata.normalize("NFKC", text).casefold()
        spellings = {spelt.lower(): meant for spelt, meant in SPELLINGS.items()}
    text = re.sub(r"^(-?(?:0|[1-9][0-9]*))\.0+\Z", r"\1", text.strip())
    if matching != "exact" and UUID.fullmatch(text):
        text = text.replace("-", "").lower()
    data, key = spellings.get(text, text).encode(), 0
    for start in range(0, len(data), 8):
        key = mix(key ^ int.from_bytes(data[start : start + 8], "little"))
    return key


def combine(first: int, second: int) -> int:
    """The key of an ordered pair."""
    return mix(first * 0x9E3779B97F4A7C15 + second & BITS)


class Model:
    """The export in a folder."""

    def __init__(self, folder: Path = Path(__file__).parent) -> None:
        self.about = json.loads((folder / "inputs.json").read_bytes())
        self.session = onnxruntime.InferenceSession(folder / "graph.onnx")
        self.array = cache(lambda name: np.load(folder / name, mmap_mode="r"))

    def score(self, rows: list[Row]) -> dict[str, Any]:
        """The graph's columns, each with a value for each row."""
        inputs = [self.inputs(self.completed(self.projected(row))) for row in rows]
        names = [each.name for each in self.session.get_inputs()]
        outputs = self.session.run(None, {n: np.stack([row[n] for row in inputs]) for n in names})
        return {
            name: values > 0 if kind == "flag" else values
            for (name, kind), values in zip(self.about["columns"].items(), outputs[0], strict=False)
        }

    def projected(self, row: Row) -> Row:
        """The row, with its own vectors as the network reads them. One of zeros is unknown."""
        for name, projection in self.about["projections"].items():
            if name in row and np.any(row[name]):
                centre, weights = (self.array(projection[part]) for part in ("centre", "weights"))
                bound = projection["bound"]
                row = row | {name: ((row[name] - centre) @ weights).clip(-bound, bound)}
            elif name in row:
                row = row | {name: None}
        return row

    def completed(self, row: Row) -> Row:
        """The row, with what it leaves out about its user and its item looked up."""
        for table in self.about["attributes"]:
            slot = self.find(table, self.key(row, [table["id"]]))
            row = {name: self.array(path)[slot] for name, path in table["columns"].items()} | row
        return row

    def inputs(self, row: Row) -> dict[str, Any]:
        """The graph's inputs for one row."""
        about = self.about
        slots = {name: self.slots(field, row) for name, field in about["fields"].items()}
        posteriors = self.posteriors(row) if about["posteriors"] else []
        inputs = {
            "slots": np.array([slots[name][0] for name in about["slots"]], np.int64),
            "numbers": np.array(
                [
                    of_posteriors(each, posteriors)
                    if each["from"] == "posterior"
                    else self.number(each, row)
                    for each in about["numbers"]
                ],
                "f4",
            ),
            "facts": np.array([self.number(each, row) for each in about["facts"].values()], "f4"),
            "given": np.array([link(task, row) for task in about["given"]], "f4"),
            "position": np.int64(0),  # left out
            "noise": np.float32(np.random.default_rng().random()),  # for random baselines only
        }
        if about["posteriors"]:
            explained = posteriors[about["posteriors"]["first_part"] :]
            inputs["explained"] = np.array(explained, "f4").reshape(-1, 3)
        for name, table in about["tables"].items():
            array = self.array(table["array"])
            means = [array[slots[field]].mean(axis=0) for field in table["fields"]]
            inputs[name] = np.array(means, "f4").reshape(-1, array.shape[1])
        return inputs

    def key(self, row: Row, columns: list[str]) -> int:
        """The key of one column of a row, or of several together."""
        return reduce(combine, (key_of(row[c], self.about["matching"][c]) for c in columns))

    def tags(self, row: Row, column: str) -> list[int]:
        """The keys of a row's tags."""
        tags = [] if row[column] is None else row[column][: self.about["max_tags"]]
        return [key_of(tag, self.about["matching"][column]) for tag in tags]

    def is_known(self, field: Row, row: Row) -> bool:
        """Whether a row has the values without which it has no history in a field."""
        needed = [field["columns"], *([name] for name in field["history_needs"])]
        return all(self.key(row, columns) for columns in needed)

    def slots(self, field: Row, row: Row) -> list[int]:
        """A field's rows in the per-id arrays: one, or one for each known tag."""
        if field["tags"]:
            keys = [key for key in self.tags(row, field["columns"][0]) if key] or [0]
        else:
            keys = [self.key(row, field["columns"])]
        return [slot for key in keys if (slot := self.find(field, key))] or [0]

    def place(self, index: Row, key: int) -> int | None:
        """Where a key is among an index's sorted keys."""
        keys = self.array(index["keys"])
        place = int(np.searchsorted(keys, np.uint64(key)))
        return place if place < len(keys) and int(keys[place]) == key else None

    def find(self, index: Row, key: int) -> int:
        """The slot of a key; 0 if it is unknown."""
        place = self.place(index, key)
        return 0 if place is None else int(self.array(index["slots"])[place])

    def posterior_keys(self, field: Row, row: Row) -> list[int]:
        """A row's keys in one field of the posteriors."""
        parts = [self.about["fields"][name] for name in field["parts"]]
        if not all(self.is_known(part, row) for part in parts):
            return []
        keys = [reduce(combine, (self.key(row, part["columns"]) for part in parts), field["salt"])]
        if field["number"]:
            recipe = next(each for each in self.about["numbers"] if each["name"] == field["number"])
            keys = [
                combine(keys[0], bin_of(np.float32(self.number(recipe, row)).item(), field["bins"]))
            ]
        if field["tags"]:
            tags = self.tags(row, field["tags"])[: self.about["posteriors"]["most_tags"]]
            keys = [combine(keys[0], tag) for tag in tags if tag]
        return [key & ~0xFF | field["salt"] & 0xFF for key in keys]

    def posteriors(self, row: Row) -> Any:
        """The outputs of the posteriors for one row."""
        about = self.about["posteriors"]
        outputs, priors = np.zeros((2, about["outputs"]))
        mean, variance = np.zeros((2, len(about["levels"])))
        for field in about["fields"]:
            for key in (keys := self.posterior_keys(field, row)):
                place, x = self.place(about, key), len(keys) ** -0.5
                effect, share = (
                    0 * mean if place is None else self.array(about[name])[place]
                    for name in ("means", "explained")
                )
                prior = x * x * np.array(field["priors"])
                mean, variance = mean + x * effect, variance + prior * (1 - share)
                for task, output in enumerate(field["effects"]):
                    if output is not None:
                        outputs[output] += x * effect[task]
                for task, output in enumerate(field["part_outputs"]):
                    if output is not None:
                        outputs[output] += x * x * field["part_shares"][task] * share[task]
                outputs[field["explained"]] += prior[0] * share[0]
                priors[field["explained"]] += prior[0]
        for task, (level, binary) in enumerate(zip(about["levels"], about["binary"], strict=True)):
            outputs[task] = moderated(level + mean[task], variance[task] * binary) - level
        return outputs / np.where(priors, priors, 1)

    def number(self, recipe: Row | None, row: Row) -> float:
        """One entry of `numbers` or `facts`."""
        if recipe is None:
            return 0
        if recipe["from"] == "vector":
            vector = row[recipe["column"]]
            if isinstance(vector, str):
                raise TypeError(f"Give {recipe['column']} as its vector, not as text.")
            return 0 if vector is None else vector[recipe["index"]]
        if recipe["from"] == "missing":
            return missing(row[recipe["column"]])
        if recipe["from"] == "scaled":
            if missing(value := row[recipe["column"]]):
                return 0
            return scaled(
                float(value), *(recipe[n] for n in ("origin", "per_knee", "shift", "gain"))
            )
        field = self.about["fields"][recipe["field"]]
        slot = self.slots(field, row)[0] if self.is_known(field, row) else 0
        value = self.array(recipe["array"])[slot]
        if recipe["from"] == "age" and not missing(created := row.get(recipe["created"], np.nan)):
            day = datetime.fromtimestamp(created / 1000, ZoneInfo(self.about["timezone"])).date()
            value = max(0, self.about["today"] - (day - date(1970, 1, 1)).days)
        return recipe["log1p_times"] * np.log1p(value) if "log1p_times" in recipe else value


def of_posteriors(recipe: Row, outputs: Any) -> float:
    """One entry of `numbers` that is an output of the posteriors."""
    value = outputs[recipe["output"]]
    return np.log1p(recipe["gain"] * value) / 2 if "gain" in recipe else value


def missing(number: float | None) -> bool:
    """Whether a number is unknown."""
    return number is None or bool(np.isnan(number))


def link(task: Row, row: Row) -> float:
    """A logged score on the link scale; NaN for a task that the graph predicts itself."""
    if task["column"] is None:
        return np.nan
    score = row[task["column"]]
    if task["scale"] != "mean" or task["kind"] == "real":
        return score
    if task["kind"] == "amount":
        return np.log(max(score, 1e-7))
    chance = np.clip(score, 1e-7, 1 - 1e-7)
    return np.log(chance / (1 - chance))


if __name__ == "__main__":
    given = [json.loads(line) for line in sys.stdin]
    columns = Model().score(given) if given else {}
    for scores in zip(*(column.tolist() for column in columns.values()), strict=True):
        print(json.dumps(dict(zip(columns, scores, strict=True))))
