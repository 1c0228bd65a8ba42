"""Where each feature sits in a `Batch`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hedgerank.config import Config
from hedgerank.retrieval.numbers import OF_ITEM, OF_USER, of_pair
from hedgerank.state.filtering import NOWHERE
from hedgerank.state.posterior_fields import Group, KeyField, binned_numbers, key_fields
from hedgerank.state.posteriors import PosteriorLayout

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

    def __init__(
        self,
        config: Config,
        described: Mapping[str, Sequence[str]],
        *,
        vectors: Mapping[str, int] | None = None,
        posteriors: bool = True,
    ) -> None:
        """`vectors` has their dimensions. Without `posteriors`, their numbers are left out."""
        features, ids = config.features, config.log.ids
        self.dense = dict.fromkeys(features.text, features.text_dimensions) | dict(vectors or {})
        self.fields = [*config.categorical, *features.tags]
        self.categorical = len(config.categorical)
        self.labelled = [name for name, task in config.tasks.items() if task.label]
        keys: list[tuple[str, ...]] = [(name,) for name in ids.values()]
        keys += [tuple(map(config.column_of, key)) for key in features.history]
        self.history_keys = list(dict.fromkeys(keys))
        # The columns of `RowKeys.keys`: each categorical feature, and then the history's crosses.
        self.keyed = list(dict.fromkeys([*((name,) for name in config.categorical), *keys]))
        self.lengths = binned_numbers(config, described)
        self._known_of = {role: {ids[role], *described.get(role, ())} for role in ids}
        # A model of events has fresher numbers of its own, so it reads these only to debias by.
        debiased = {name for section in config.debias.values() for name in section.given}
        self.dated = [f for f in config.facts if not config.log.of_events or f in debiased]
        self.numbers = [
            *(Number(name=name, of=(name,)) for name in features.numeric),
            *(Number(name=f"{name}.missing", of=(name,)) for name in features.numeric),
            *(
                Number(name=f"{name}.{index}", of=(name,))
                for name, dimensions in self.dense.items()
                for index in range(dimensions)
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
                if fact in self.dated
            ),
        ]
        self.posteriors: PosteriorLayout | None = None
        self.from_events = 0  # how many of the numbers, the last ones, come from the retriever
        if config.log.of_events:
            self._add_event_numbers(ids["user"], ids["item"])
        elif posteriors and config.state.posteriors and self.labelled:
            self.posteriors = self._add_posteriors(config, key_fields(config, described))
        names, repeats = [number.name for number in self.numbers], f"{Group.REPEAT}.explained"
        # The number that grows with how often the user has had the item.
        self.repeats = names.index(repeats) if repeats in names else None

    def _add_event_numbers(self, user: str, item: str) -> None:
        several_tasks = self.labelled if len(self.labelled) > 1 else []
        groups = (
            ("user", (user,), OF_USER),
            ("item", (item,), OF_ITEM),
            ("user×item", (user, item), of_pair(several_tasks)),
        )
        for role, of, names in groups:
            self.numbers += [Number(name=f"{role}.{name}", of=of, history=True) for name in names]
            self.from_events += len(names)

    def _add_posteriors(self, config: Config, fields: list[KeyField]) -> PosteriorLayout:
        """Each task's prediction. For each group of fields, its effect on the first task and on
        the first graded one, and the share of its prior variance that is explained."""
        kinds = [config.kinds[task] for task in self.labelled]
        graded = [task for task, kind in enumerate(kinds) if kind != "binary"]
        first, every = len(self.numbers), tuple(config.feature_names)

        def add(name: str, of: tuple[str, ...]) -> int:
            self.numbers.append(Number(name=name, of=of, history=True, from_labels=True))
            return len(self.numbers) - 1 - first

        for name in self.labelled:
            add(f"{name}.posterior", every)
        effects, explained = np.full((len(fields), len(kinds)), NOWHERE), np.full(len(fields), 0)
        for group in dict.fromkeys(field.group for field in fields):
            members = [n for n, field in enumerate(fields) if field.group == group]
            of = tuple(dict.fromkeys(name for n in members for name in fields[n].columns))
            for task in dict.fromkeys([0, *graded[:1]]):
                effects[members, task] = add(f"{group}.{self.labelled[task]}_effect", of or every)
            explained[members] = add(f"{group}.explained", of or every)
        uncertain = config.uncertainty.with_link_sd(config) if config.uncertainty else []
        return PosteriorLayout(
            fields=fields,
            kinds=kinds,
            user=config.log.user,
            keyed=self.keyed,
            tags=config.features.tags,
            lengths=self.lengths,
            outputs=len(self.numbers) - first,
            effects=effects,
            explained=explained,
            uncertain=[self.labelled.index(task) for task in uncertain],
        )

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
