"""What a config or a command says about how its files are to be read."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass

from hedgerank.core.errors import ConfigError


@dataclass(frozen=True, kw_only=True)
class ListColumns:
    """The columns of a log in which one row holds a whole list of impressions.

    Attributes:
        shown: The stored column with the list of items.
        chosen: Stored columns that list some of those items. Each becomes 1 or 0.
        aligned: Stored columns that list one value for each of those items.
        item: The name to give to each item.
        label: The name to give to the 0 or 1 that ends an item such as ``N7-1``.
        position: The name to give to an item's place in its list, unless the log has that column.
        request: The name to give to the id of a list, unless the log has that column.
        time: The stored column with the time, which tells equal lists apart.
    """

    shown: str
    chosen: Sequence[str] = ()
    aligned: Sequence[str] = ()
    item: str
    label: str | None = None
    position: str | None = None
    request: str | None = None
    time: str | None = None


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a set of files or frames. The defaults suit any ordinary file.

    Attributes:
        separator: What stands between the fields of a text table. None detects it.
        columns: The names of the columns of a text table that has no header.
        encoding: The encoding of text files, by Python's name for it. None stands for UTF-8.
        time_format: How times are spelled, in the codes of `strftime`. None detects it.
        timezone: The zone of a time that names none, where an expression reads one.
        where: A SQL condition. Rows for which it is false or missing are left out.
        exact_ids: Whether ids are known to be as they were sent, however rounded they look.
        lists: How to make a row of each impression, where a source has them in lists.
    """

    separator: str | None = None
    columns: Sequence[str] | None = None
    encoding: str | None = None
    time_format: str | None = None
    timezone: str = "UTC"
    where: str | None = None
    exact_ids: bool = False
    lists: ListColumns | None = None

    def __post_init__(self) -> None:
        if self.separator and set(self.separator) & set('"\r\n'):
            raise ConfigError(
                f"The separator {self.separator!r} cannot hold a quote or a line break."
            )
        if self.encoding is not None:
            try:
                "".encode(codecs.lookup(self.encoding).name)  # refuses codecs such as "zip"
            except LookupError, ValueError:
                raise ConfigError(
                    f'"{self.encoding}" is not a text encoding. Use a name such as "cp1252", '
                    '"utf-16", "gb18030" or "shift_jis".'
                ) from None
        if self.time_format is not None and "%" not in self.time_format:
            raise ConfigError(
                f'The time format "{self.time_format}" has no codes such as %Y. Write it as for '
                'strftime: "%d/%m/%Y %H:%M", or "%y%m%d%H".'
            )
