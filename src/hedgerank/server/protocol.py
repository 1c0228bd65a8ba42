"""The bodies of requests and answers. Their types come from the model's config.

The same types check a request and describe it in the OpenAPI document, so the two cannot disagree.
"""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, NotRequired, Required, TypedDict

import msgspec
from msgspec import UNSET, Meta, Raw, Struct, UnsetType

from hedgerank.config.serving import Serving
from hedgerank.config.signal import LogColumn
from hedgerank.core.errors import DataError
from hedgerank.decisions.joined_rows import KNOWN_TO_SERVER, inputs_of
from hedgerank.features.field_names import FieldNames
from hedgerank.features.parsing import Parser
from hedgerank.features.requests import RawCandidates
from hedgerank.io.limits import MAX_VECTOR_WIDTH

MOST_IN_A_LIST = 1000
MOST_FIELDS = 100  # of one reported item, or of a page
_FIELDS_DOC = "Features of a candidate, or in `context` of all. Others are ignored."

Id = Annotated[str, Meta(min_length=1, max_length=256)] | int
_NUMBERS: Mapping[str, Any] = {
    "binary": Annotated[float, Meta(ge=0, le=1, multiple_of=1)],
    "amount": Annotated[float, Meta(ge=0)],
    "chance": Annotated[float, Meta(ge=0, le=1)],
    "real": float,
}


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


class Receipt(Struct):
    """The feedback is on the disk."""

    id: str | int


class Problem(Struct):
    """Why a request was refused."""

    error: str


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
        text: Any = Annotated[str, Meta(max_length=serving.max_text)]
        self._scalar: Any = text | int | float | bool | None
        self._value: Any = self._scalar | _list(self._scalar, MOST_IN_A_LIST)
        self._text, self._most = text, serving.max_candidates
        self._names = FieldNames(read)
        self._fields = self._field_types(parser, serving)
        self._item = parser.config.log.item
        self.rank_type = self._rank_type(only_known_fields=False)
        self.feedback_type = self._feedback_type(parser)
        self._rank = msgspec.json.Decoder(self.rank_type)
        self._plain_rank = msgspec.json.Decoder(self._rank_type(only_known_fields=True))
        self._raw_rank = msgspec.json.Decoder(_RawFields)
        self._feedback = msgspec.json.Decoder(self.feedback_type)
        # Feedback may have fields that no task reads, for A/B tests. They have limits too.
        name = Annotated[str, Meta(max_length=256)]
        fields: Any = Annotated[dict[name, self._value], Meta(max_length=MOST_FIELDS)]  # type: ignore[name-defined]
        others = _struct("Others", id=(Id,), items=(list[fields], []), page=(fields, {}))
        self._others = msgspec.json.Decoder(others)

    def rank_request(self, body: bytes) -> Any:
        """The body of /rank, without the fields that are neither read nor logged.

        The context and each candidate that is no id are structs, with UNSET for what is left out.
        """
        try:
            return _decoded(self._plain_rank, body)
        except DataError:  # it is malformed, or has further fields whose names must be looked at
            request = _decoded(self._rank, body)
        raw = _decoded(self._raw_rank, body)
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

    def feedback_id(self, body: bytes) -> str | int:
        """Check the body of /feedback, and return the request's id."""
        _decoded(self._feedback, body)
        return _decoded(self._others, body).id

    def _unnested(self, body: bytes) -> Any:
        def unnested(fields: Any) -> Any:
            return self._names.unnested(fields) if isinstance(fields, dict) else fields

        values = _decoded(msgspec.json.Decoder(), body)
        values["candidates"] = list(map(unnested, values["candidates"]))
        values["context"] = unnested(values.get("context"))
        return _decoded(self._rank, msgspec.json.encode(values))

    def _field_types(self, parser: Parser, serving: Serving) -> dict[str, Any]:
        vector = _list(float, MAX_VECTOR_WIDTH) | None
        by_type = {"number": float | bool | None, "tags": self._value, "vector": vector}
        fields = dict.fromkeys([*serving.also_log, *self._names.names], self._value)
        fields |= {parser.column(n): by_type.get(t, self._scalar) for n, t in parser.types.items()}
        return fields | {str(each.source): _NUMBERS[each.domain] for each in parser.predictions}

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
        candidate = known | self._text | int | float if self._item else known
        return _struct(
            "RankRequest",
            candidates=(_list(candidate, self._most),),
            user=(self._text | int | float | None, None),
            context=(known | None, None),
            id=(Id | None, None),
            top=(Annotated[int, Meta(ge=1, le=1 << 31)] | None, None),
            explain=(bool, False),
        )

    def _feedback_type(self, parser: Parser) -> type[Struct]:
        logged = [column for column in parser.outcomes if column not in parser.predictions]
        outcomes = [c for c in logged if c.domain in _NUMBERS and c.target not in KNOWN_TO_SERVER]
        of_item = self._outcomes([c for c in outcomes if c.target != "rewards"])
        places = filter(None, ["position", parser.config.log.position])
        fields = of_item | dict.fromkeys(places, _NUMBERS["amount"] | None)
        fields["item"] = Required[self._text | int | float]
        seen: Any = TypedDict("Seen", fields, total=False)  # type: ignore[misc]
        seen.__doc__ = "An item that the user saw. A label that is left out is unknown, not 0."
        page: Any = TypedDict("Page", of_item | self._outcomes(outcomes), total=False)  # type: ignore[misc]
        page.__doc__ = "The outcomes of the whole page."
        return _struct("Feedback", id=(Id,), items=(_list(seen, self._most), []), page=(page, {}))

    def _outcomes(self, columns: list[LogColumn]) -> dict[str, Any]:
        inputs = {
            name: float | bool | None if use == "number" else self._scalar
            for column in columns
            for name, use in inputs_of(column).items()
        }
        plain = [column for column in columns if column.source in inputs]
        return inputs | {str(c.source): _NUMBERS[c.domain] | bool | None for c in plain}


def _list(of: Any, most: int) -> Any:
    return Annotated[list[of], Meta(max_length=most)]


def _struct(name: str, **fields: tuple[Any, ...]) -> type[Struct]:
    """Each field is its type, and its default if it has one."""
    listed: Any = [(field, *rest) for field, rest in fields.items()]
    return msgspec.defstruct(name, listed, forbid_unknown_fields=True)


def _decoded(decoder: msgspec.json.Decoder[Any], body: bytes) -> Any:
    try:
        return decoder.decode(body)
    except msgspec.ValidationError as error:
        raise DataError(f"{str(error)[:500]}. /openapi.json describes the body.") from None
    except (ValueError, RecursionError) as error:
        raise DataError(f"The body is not a valid JSON document in UTF-8 ({error}).") from None
