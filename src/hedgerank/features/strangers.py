"""Noticing that the ids in some rows are not the ones that a model has learned."""

import numpy as np

from hedgerank.core.arrays import Array, Columns
from hedgerank.core.keys import MISSING, UNKNOWN, Keys
from hedgerank.core.rows import Rows
from hedgerank.features.encoder import Encoder

# The key of the encoder's note on what share of a day's users, and items, usually are not new.
RETURNING_IDS = "returning_ids"

_FEWEST_IDS = 10  # a few newcomers are no sign of anything


def is_learned(encoder: Encoder, role: str, ids: Keys) -> Array:
    """For each of some users or items, whether the model has learned a row with it."""
    salt = encoder.vocabulary.salts[list(encoder.config.log.ids).index(role)]
    return encoder.vocabulary.find(ids + salt) != UNKNOWN


def unseen_ids(encoder: Encoder, rows: Rows) -> Columns:
    """For "user" and "item": whether the model has never learned a row with each row's id."""
    ids = encoder.config.log.ids
    return {role: ~is_learned(encoder, role, rows.features[name]) for role, name in ids.items()}


class UnseenIdCount:
    """Counts the rows whose user or item the model has never seen, chunk by chunk."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder, roles = encoder, encoder.config.log.ids
        self._rows, self._unseen = dict.fromkeys(roles, 0), dict.fromkeys(roles, 0)
        self._examples: dict[str, set[int]] = {role: set() for role in roles}

    def add(self, rows: Rows) -> None:
        """Count some more rows. Those with no id are left out."""
        for role, unseen in unseen_ids(self._encoder, rows).items():
            ids = rows.features[self._encoder.config.log.ids[role]]
            strangers = ids[unseen & (ids != MISSING)]
            self._rows[role] += int(np.count_nonzero(ids))
            self._unseen[role] += len(strangers)
            if len(self._examples[role]) < _FEWEST_IDS:
                self._examples[role].update(np.unique(strangers)[:_FEWEST_IDS].tolist())

    def notes(self) -> list[str]:
        """A sentence for each role in which most ids are unseen, unless that is usual for it."""
        notes = []
        for role, column in self._encoder.config.log.ids.items():
            if len(self._examples[role]) < _FEWEST_IDS:
                continue
            unseen = self._unseen[role] / self._rows[role]
            usually_seen = self._encoder.notes.get(RETURNING_IDS, {}).get(role, 1.0)
            if 1 - unseen < usually_seen / 2:
                notes.append(
                    f"{unseen:.0%} of the rows have {'an' if role == 'item' else 'a'} {role} that "
                    f'the model has never seen. Check that "{column}" is the right column, and '
                    "that its ids are spelt as in the log that was learned."
                )
        return notes
