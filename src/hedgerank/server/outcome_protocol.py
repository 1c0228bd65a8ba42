"""The bodies of /feedback and /events. Their types come from the model's config."""

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Annotated, Any, NamedTuple, Required, TypedDict

import msgspec
from msgspec import Meta, Struct

from hedgerank.config.serving import Serving
from hedgerank.config.signal import LogColumn
from hedgerank.core.errors import DataError
from hedgerank.decisions.attribution import NO_ID
from hedgerank.decisions.event_rows import stated
from hedgerank.decisions.framing import key_of
from hedgerank.decisions.sent_fields import KNOWN_TO_SERVER, SentFields, inputs_of
from hedgerank.features.field_names import FieldNames
from hedgerank.features.log_columns import outside
from hedgerank.features.parsing import Parser
from hedgerank.features.values import parse_values
from hedgerank.io.expressions import expression_columns
from hedgerank.server.json_types import NUMBERS, Id, ValueTypes, decoded, list_of, refusing, struct

MOST_FIELDS = 100  # of one reported item, or of a page


class Receipt(Struct):
    """The feedback is on the disk."""

    id: str | int


class EventsReceipt(Struct):
    """So many events are on the disk, retries included, and without those that `where` drops."""

    events: int


class Events(NamedTuple):
    """The events of one call, with only the fields that the model reads."""

    keys: list[int]  # of their ids
    rows: list[dict[str, Any]]


class OutcomeProtocol:
    """Reads feedback and events for one model, within some limits.

    Attributes:
        feedback_type: The body of /feedback.
        events_type: The body of /events.
    """

    def __init__(self, parser: Parser, serving: Serving) -> None:
        self._parser, self._values, self._most = parser, ValueTypes(serving), serving.max_candidates
        self._numbers = [column for column in parser.outcomes if column.domain in NUMBERS]
        self.feedback_type = self._feedback_type()
        self._feedback = msgspec.json.Decoder(self.feedback_type)
        # Feedback may have fields that no task reads, for A/B tests. They have limits too.
        name = Annotated[str, Meta(max_length=256)]
        fields: Any = Annotated[dict[name, self._values.any], Meta(max_length=MOST_FIELDS)]  # type: ignore[name-defined]
        others = struct("Others", id=(Id,), items=(list[fields], []), page=(fields, {}))
        self._any_feedback = msgspec.json.Decoder(others)
        self._reported = FieldNames(self._inputs(c for c in self._numbers if c.outcome))

        event = self._event_fields()
        self._event_id = "event_id" if "id" in event else "id"
        self._event_names = FieldNames([*event, self._event_id])
        self.events_type = self._events_type(self._event_type(event))
        self._any_events = msgspec.json.Decoder(self._events_type(dict[str, Any]))

    def feedback_id(self, body: bytes) -> str | int:
        """Check the body of /feedback, and return the request's id."""
        decoded(self._feedback, body)
        call = decoded(self._any_feedback, body)
        self._reported.check([call.page, *call.items])
        return call.id

    def events(self, body: bytes) -> Events:
        """Read the body of /events, or raise a DataError that names the event and its field."""
        call, names = decoded(self._any_events, body), self._event_names
        names.check(call.events)
        unnested = {"events": list(map(names.unnested, call.events))}
        with refusing():
            checked: Any = msgspec.convert(unnested, self.events_type)
        keys = []
        for number, row in enumerate(checked.events):
            if (own := row.pop(self._event_id, None)) is not None:
                keys.append(key_of(str(own)))
            else:
                keys.append(NO_ID if call.id is None else key_of(f"{call.id}\n{number}"))
        rows = checked.events
        if rows and (where := self._parser.config.log.where):
            kept = (~SentFields.of_mappings(self._parser, rows).fail(where)).tolist()
            # An empty row in place of each that is left out keeps the numbers in messages right.
            self._check_values([row if keep else {} for row, keep in zip(rows, kept, strict=True)])
            return Events(list(compress(keys, kept)), list(compress(rows, kept)))
        self._check_values(rows)
        return Events(keys, rows)

    def _check_values(self, rows: Sequence[dict[str, Any]]) -> None:
        """Refuse what types cannot: a bad time or vector, or an expression that is out of range."""
        parser, events = self._parser, SentFields.of_mappings(self._parser, rows)
        for name in (name for name, kind in parser.types.items() if kind in ("time", "vector")):
            if given := events.values_of(parser.column(name)).values:
                parse_values(parser, name, given)
        for column in self._numbers if rows else ():
            is_plain = inputs_of(column).keys() <= {column.source}
            if not is_plain and (fault := outside(column, stated(events, column), may_lack=True)):
                raise DataError(f"events[{fault[0]}]: {fault[1]}")

    def _feedback_type(self) -> type[Struct]:
        outcomes = [column for column in self._numbers if column.target not in KNOWN_TO_SERVER]
        of_item = self._inputs(column for column in outcomes if column.target != "rewards")
        places = filter(None, ["position", self._parser.config.log.position])
        fields = of_item | dict.fromkeys(places, NUMBERS["amount"] | None)
        fields["item"] = Required[self._values.id]
        seen: Any = TypedDict("Seen", fields, total=False)  # type: ignore[misc]
        seen.__doc__ = "An item that the user saw. A label that is left out is unknown, not 0."
        page: Any = TypedDict("Page", of_item | self._inputs(outcomes), total=False)  # type: ignore[misc]
        page.__doc__ = "The outcomes of the whole page."
        return struct("Feedback", id=(Id,), items=(list_of(seen, self._most), []), page=(page, {}))

    def _event_fields(self) -> dict[str, Any]:
        parser, log = self._parser, self._parser.config.log
        texts = [log.request, *(c.source for c in parser.outcomes if c.domain not in NUMBERS)]
        fields = dict.fromkeys(map(str, filter(None, texts)), self._values.scalar)
        fields |= dict.fromkeys(
            expression_columns(log.where) if log.where else (), self._values.scalar
        )
        fields |= self._inputs([*self._numbers, *parser.predictions])
        fields |= self._values.of_features(parser)
        if log.user:
            fields[log.user] = Required[self._values.id | None]
        if log.item:
            fields[log.item] = Required[self._values.id]
        return fields

    def _event_type(self, fields: dict[str, Any]) -> Any:
        event: Any = TypedDict("Event", fields | {self._event_id: Id | None}, total=False)  # type: ignore[misc]
        event.__doc__ = (
            f"A row of the log, at the server's time. A second with its `{self._event_id}` is a "
            "retry. Other fields are ignored."
        )
        return event

    def _events_type(self, event: Any) -> type[Struct]:
        return struct("Events", events=(list_of(event, self._most),), id=(Id | None, None))

    def _inputs(self, columns: Iterable[LogColumn]) -> dict[str, Any]:
        """The fields that some columns are made of. One that is a column itself has its range."""
        columns = list(columns)
        inputs = {
            name: float | bool | None if use == "number" else self._values.scalar
            for column in columns
            for name, use in inputs_of(column).items()
        }
        plain = [column for column in columns if column.source in inputs]
        return inputs | {str(c.source): NUMBERS[c.domain] | bool | None for c in plain}
