"""The base of every config section, and readable messages for what fails to validate."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from hedgerank.core.errors import ConfigError, suggest

Settings = Mapping[str, Any] | str | os.PathLike[str]


def _listed(value: Any) -> Any:
    values = list(value) if isinstance(value, list | tuple) else [value]
    return [os.fspath(each) if isinstance(each, os.PathLike) else each for each in values]


Names = Annotated[list[str], BeforeValidator(_listed)]  # one name or path, or a list of them


class Table(BaseModel):
    """A TOML table: immutable, strictly typed, and with no unknown keys."""

    model_config = ConfigDict(
        strict=True, frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, Mapping) else ():
            if key not in cls.model_fields:
                raise ValueError(f'unknown key "{key}". {suggest(str(key), cls.model_fields)}')
        return given

    @classmethod
    def parse(cls, given: Any, where: str) -> Self:
        """Validate plain values, or raise a ConfigError about the first fault."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise ConfigError(f"{where}: {_explain(error)}") from None


def name_of(settings: Settings, what: str) -> str:
    """How to refer to a TOML file or a mapping in a message."""
    return what if isinstance(settings, Mapping) else os.fspath(settings)


def read_settings(settings: Settings, what: str) -> tuple[dict[str, Any], str]:
    """The values in a TOML file or a mapping, and how to refer to them in a message."""
    where = name_of(settings, what)
    if isinstance(settings, Mapping):
        return dict(settings), where
    try:
        return tomllib.loads(Path(settings).read_text("utf-8-sig")), where
    except OSError as error:
        raise ConfigError(f"{settings}: cannot read the {what}: {error.strerror}.") from None
    except RecursionError:
        raise ConfigError(f"{settings}: the {what} nests its values too deeply.") from None
    except tomllib.TOMLDecodeError as error:
        # As `repr` spells it, the line also shows what is invisible, such as a no-break space.
        line = error.doc.split("\n")[error.lineno - 1]
        raise ConfigError(
            f"{settings}, line {error.lineno}: the {what} is not valid TOML ({error.msg}, at "
            f"column {error.colno}): {line!r:.120}"
        ) from None
    except ValueError as error:
        raise ConfigError(f"{settings}: the {what} is not valid UTF-8 TOML: {error}.") from None


def _explain(error: ValidationError) -> str:
    fault = error.errors()[0]
    parts = [f"[{p}]" if isinstance(p, int) else f".{p}" for p in fault["loc"] if "[" not in str(p)]
    place = "".join(parts).lstrip(".")
    if fault["type"] == "value_error":
        cause = str(fault["ctx"]["error"])
    elif fault["type"] == "missing":
        cause = "this key is required."
    elif fault["type"] == "float_type" and isinstance(fault["input"], Mapping):
        cause = 'expected a number. A key with a dot in it needs quotes: "a.b" = 1.'
    else:
        cause = f"{fault['msg'][0].lower()}{fault['msg'][1:]}, but found {fault['input']!r:.100}."
    return f"{place}: {cause}" if place else cause
