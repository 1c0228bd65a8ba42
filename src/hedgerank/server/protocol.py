"""The bodies of /rank and of its answer. Their types come from the model's config."""

from collections.abc import Iterable
from typing import Annotated, Any, NotRequired, TypedDict

import msgspec
from msgspec import UNSET, Meta, Raw, Struct, UnsetType

from hedgerank.config.serving import Serving
from hedgerank.core.errors import DataError
from hedgerank.features.field_names import FieldNames
from hedgerank.features.parsing import Parser
from hedgerank.features.requests import RawCandidates
from hedgerank.server.json_types import NUMBERS, Id, ValueTypes, decoded, list_of, struct

_FIELDS_DOC = "Features of a candidate, or in `context` of all. Others are ignored."


class Ranked(TypedDict):
    """One item of an answer. `parts` and `signals` come with `explain`."""

    item: str | float | bool | None
    score: float | None
    parts: NotRequired[dict[str, float | None]]
    signals: NotRequired[dict[str, float | bool | str | None]]


class RankAnswer(Struct):
    """The candidates that the policy keeps, best first."""

    id: str | int
    model_version: str
    arm: str
    items: list[Ranked]


class _RawFields(Struct):
    """The names of all fields in the body of /rank, with their values left undecoded."""

    candidates: list[dict[str, Raw] | str | int | float]
    context: dict[str, Raw] | None = None


class Protocol:
    """Reads the requests for one model, within some limits.

    Args:
        parser: The model's parser.
        serving: The limits, and the fields to log besides those that are read.
        read: Every field that any arm reads from a request.
    """

    def __init__(self, parser: Parser, serving: Serving, read: Iterable[str]) -> None:
        self._values, self._most = ValueTypes(serving), serving.max_candidates
        self._names = FieldNames(read)
        self._fields = self._field_types(parser, serving)
        self._item = parser.config.log.item
        self.rank_type = self._rank_type(only_known_fields=False)
        self._rank = msgspec.json.Decoder(self.rank_type)
        self._plain_rank = msgspec.json.Decoder(self._rank_type(only_known_fields=True))
        self._raw_rank = msgspec.json.Decoder(_RawFields)

    def rank_request(self, body: bytes) -> Any:
        """The body of /rank, without the fields that are neither read nor logged.

        The context and each candidate that is no id are structs, with UNSET for what is left out.
        """
        try:
            return decoded(self._plain_rank, body)
        except DataError:  # it is malformed, or has further fields whose names must be looked at
            request = decoded(self._rank, body)
        raw = decoded(self._raw_rank, body)
        given = self._names.check([f for f in (raw.context, *raw.candidates) if type(f) is dict])
        return request if self._names.parents.isdisjoint(given) else self._unnested(body)

    def columns_of(self, candidates: list[Any]) -> RawCandidates:
        """Those of a `rank_request` as the model reads them: ids, or the fields that any gives."""
        types = set(map(type, candidates))
        if types <= {str, int, float}:
            return candidates
        if len(types) > 1:
            return msgspec.to_builtins(candidates)
        transposed = zip(*map(msgspec.structs.astuple, candidates), strict=True)
        columns = {
            name: values
            for name, values in zip(self._fields, transposed, strict=True)
            if values[0] is not UNSET or values.count(UNSET) < len(values)
        }
        return columns or [{}] * len(candidates)

    def _unnested(self, body: bytes) -> Any:
        def unnested(fields: Any) -> Any:
            return self._names.unnested(fields) if isinstance(fields, dict) else fields

        values = decoded(msgspec.json.Decoder(), body)
        values["candidates"] = list(map(unnested, values["candidates"]))
        values["context"] = unnested(values.get("context"))
        return decoded(self._rank, msgspec.json.encode(values))

    def _field_types(self, parser: Parser, serving: Serving) -> dict[str, Any]:
        fields = dict.fromkeys([*serving.also_log, *self._names.names], self._values.any)
        fields |= self._values.of_features(parser)
        return fields | {str(each.source): NUMBERS[each.domain] for each in parser.predictions}

    def _rank_type(self, *, only_known_fields: bool) -> type[Struct]:
        names = {f"field_{number}": name for number, name in enumerate(self._fields)}
        known: Any = msgspec.defstruct(
            "Fields",
            [(field, self._fields[name] | UnsetType, UNSET) for field, name in names.items()],
            namespace={"__doc__": _FIELDS_DOC},
            rename=names,
            forbid_unknown_fields=only_known_fields,
            gc=False,
        )
        candidate = known | self._values.id if self._item else known
        return struct(
            "RankRequest",
            candidates=(list_of(candidate, self._most),),
            user=(self._values.id | None, None),
            context=(known | None, None),
            id=(Id | None, None),
            top=(Annotated[int, Meta(ge=1, le=1 << 31)] | None, None),
            explain=(bool, False),
        )
