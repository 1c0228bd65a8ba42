"""Where each feature sits in a `Batch`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from hedgerank.config import Config

FACTS = ("user.active_days", "item.views", "item.age", "activity")
POSITIONS = 100  # later positions share the last one's bias


@dataclass(frozen=True, kw_only=True)
class Number:
    """One column of `numbers`."""

    name: str
    of: tuple[str, ...]  # the features that it is made from
    history: bool = False  # counted from earlier rows
    from_labels: bool = False


@dataclass(frozen=True)
class Selection:
    """Some features, as indices into a batch's fields and into its numbers."""

    fields: list[int]
    numbers: list[int]


class Layout:
    """The fields (categorical features, then tag features) and the numbers of a config."""

    def __init__(self, config: Config, described: Mapping[str, Sequence[str]]) -> None:
        features, ids = config.features, config.log.ids
        self.fields = [*config.categorical, *features.tags]
        self.categorical = len(config.categorical)
        self.labelled = [name for name, task in config.tasks.items() if task.label]
        keys: list[tuple[str, ...]] = [(name,) for name in ids.values()]
        keys += [tuple(map(config.column_of, key)) for key in features.history]
        self.history_keys = list(dict.fromkeys(keys))
        self._known_of = {role: {ids[role], *described.get(role, ())} for role in ids}
        self.numbers = [
            *(Number(name=name, of=(name,)) for name in features.numeric),
            *(Number(name=f"{name}.missing", of=(name,)) for name in features.numeric),
            *(
                Number(name=f"{name}.{index}", of=(name,))
                for name in features.text
                for index in range(features.text_dimensions)
            ),
            *(
                Number(
                    name=f"{'×'.join(_role(name, ids) for name in key)}.{what}",
                    of=key,
                    history=True,
                    from_labels=what != "views",
                )
                for what in ["views", *(f"{task}_rate" for task in self.labelled)]
                for key in self.history_keys
            ),
            *(
                Number(name=fact, of=(ids[role],), history=True)
                for fact, role in (
                    ("user.active_days", "user"),
                    ("item.age", "item"),
                    ("activity", "user"),
                )
                if fact in config.facts
            ),
        ]

    def select(self, names: Iterable[str]) -> Selection:
        """The named features and history columns. "user" and "item" give all that is known of one.

        The name of an id column gives its embedding alone.
        """
        names = set(names)
        wholes = [known for role, known in self._known_of.items() if role in names]
        plain = names.union(*wholes)
        return Selection(
            [index for index, name in enumerate(self.fields) if name in plain],
            [
                index
                for index, number in enumerate(self.numbers)
                if number.name in names
                or (not number.history and number.of[0] in plain)
                or any(known.issuperset(number.of) for known in wholes)
            ],
        )


def _role(column: str, ids: Mapping[str, str]) -> str:
    return next((role for role, name in ids.items() if name == column), column)
