"""The types of which the bodies of all routes are made, and how a body that breaks them is refused.

The same types check a request and describe it in the OpenAPI document, so the two cannot disagree.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from hedgerank.config.serving import Serving
from hedgerank.core.errors import DataError
from hedgerank.features.parsing import Parser
from hedgerank.io.limits import MAX_VECTOR_WIDTH

MOST_IN_A_LIST = 1000

Id = Annotated[str, Meta(min_length=1, max_length=256)] | int
NUMBERS: Mapping[str, Any] = {
    "binary": Annotated[float, Meta(ge=0, le=1, multiple_of=1)],
    "amount": Annotated[float, Meta(ge=0)],
    "chance": Annotated[float, Meta(ge=0, le=1)],
    "real": float,
}


class Problem(Struct):
    """Why a request was refused."""

    error: str


class ValueTypes:
    """What a field may hold, within the server's limits."""

    def __init__(self, serving: Serving) -> None:
        self.text: Any = Annotated[str, Meta(max_length=serving.max_text)]
        self.id: Any = self.text | int | float  # of a user or an item
        self.scalar: Any = self.id | bool | None
        self.any: Any = self.scalar | list_of(self.scalar, MOST_IN_A_LIST)

    def of_features(self, parser: Parser) -> dict[str, Any]:
        """The type of each feature, by the name of its field."""
        vector = list_of(float, MAX_VECTOR_WIDTH) | None
        by_type = {"number": float | bool | None, "tags": self.any, "vector": vector}
        return {parser.column(n): by_type.get(t, self.scalar) for n, t in parser.types.items()}


def list_of(member: Any, most: int) -> Any:
    """The type of a list with at most so many members."""
    return Annotated[list[member], Meta(max_length=most)]


def struct(name: str, **fields: tuple[Any, ...]) -> type[Struct]:
    """An object with no further fields. Each is its type, and its default if it has one."""
    listed: Any = [(field, *rest) for field, rest in fields.items()]
    return msgspec.defstruct(name, listed, forbid_unknown_fields=True)


@contextmanager
def refusing() -> Iterator[None]:
    """Turn what msgspec raises into a DataError that names the field."""
    try:
        yield
    except msgspec.ValidationError as error:
        raise DataError(f"{str(error)[:500]}. /openapi.json describes the body.") from None
    except (ValueError, RecursionError) as error:
        raise DataError(f"The body is not a valid JSON document in UTF-8 ({error}).") from None


def decoded(decoder: msgspec.json.Decoder[Any], body: bytes) -> Any:
    """A body, or a DataError."""
    with refusing():
        return decoder.decode(body)
