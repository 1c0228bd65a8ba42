"""The bodies of /rank and /recommend, and their answer. The types come from the model's config."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, NotRequired, TypedDict

import msgspec
from msgspec import UNSET, Meta, Raw, Struct, UnsetType

from hedgerank.config.serving import Serving
from hedgerank.core.errors import ConfigError, DataError
from hedgerank.features.field_names import FieldNames
from hedgerank.features.parsing import Parser
from hedgerank.features.requests import RawCandidates
from hedgerank.retrieval.affinity import MOST_EXCLUDED
from hedgerank.scoring.recommending import MOST_TOP, TOP
from hedgerank.server.json_types import NUMBERS, Id, ValueTypes, decoded, list_of, refusing, struct

_FIELDS_DOC = "Features of a candidate, or in `context` of all. Others are ignored."
_ESCAPED_IN_JSON = re.compile(r'["\\\x00-\x1f]')  # msgspec takes no such name for a field
_ANY_OBJECT = msgspec.json.Decoder(dict[str, Any])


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
        self._known = self._fields_type(only_known=False)
        self.rank_type = self._rank_type(self._known)
        self.recommend_type = self._recommend_type()
        self._rank = msgspec.json.Decoder(self.rank_type)
        self._plain_rank = msgspec.json.Decoder(self._rank_type(self._fields_type(only_known=True)))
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

    def recommend_request(self, body: bytes) -> Any:
        """The body of /recommend, whose context is as in a `rank_request`."""
        values = decoded(_ANY_OBJECT, body)
        if isinstance(context := values.get("context"), dict):
            self._names.check([context])
            values["context"] = self._names.unnested(context)
        with refusing():
            return msgspec.convert(values, self.recommend_type)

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

        values = decoded(_ANY_OBJECT, body)
        values["candidates"] = list(map(unnested, values["candidates"]))
        values["context"] = unnested(values.get("context"))
        return decoded(self._rank, msgspec.json.encode(values))

    def _field_types(self, parser: Parser, serving: Serving) -> dict[str, Any]:
        fields = dict.fromkeys([*serving.also_log, *self._names.names], self._values.any)
        fields |= self._values.of_features(parser)
        return fields | {str(each.source): NUMBERS[each.domain] for each in parser.predictions}

    def _fields_type(self, *, only_known: bool) -> Any:
        for name in filter(_ESCAPED_IN_JSON.search, self._fields):
            raise ConfigError(
                f"The server cannot read the field {name!r}, whose name has a double quote, a "
                "backslash or a control character. Rename it."
            )
        names = {f"field_{number}": name for number, name in enumerate(self._fields)}
        return msgspec.defstruct(
            "Fields",
            [(field, self._fields[name] | UnsetType, UNSET) for field, name in names.items()],
            namespace={"__doc__": _FIELDS_DOC},
            rename=names,
            forbid_unknown_fields=only_known,
            gc=False,
        )

    def _rank_type(self, fields: Any) -> type[Struct]:
        candidate = fields | self._values.id if self._item else fields
        return struct(
            "RankRequest",
            candidates=(list_of(candidate, self._most),),
            top=(Annotated[int, Meta(ge=1, le=1 << 31)] | None, None),
            **self._of_any_request(fields),
        )

    def _recommend_type(self) -> type[Struct]:
        items = list_of(self._values.id, MOST_EXCLUDED)
        return struct(
            "RecommendRequest",
            top=(Annotated[int, Meta(ge=1, le=MOST_TOP)], TOP),
            recent=(items, []),
            exclude=(items, []),
            **self._of_any_request(self._known),
        )

    def _of_any_request(self, fields: Any) -> dict[str, tuple[Any, Any]]:
        return {
            "user": (self._values.id | None, None),
            "context": (fields | None, None),
            "id": (Id | None, None),
            "explain": (bool, False),
        }
