"""Online Bayesian regression with a mean and a variance for each key: its `read` and `update`.

A row has a key in each field, with an input x of 1, or 1/√n for each of n tags. A key holds a mean
μ and the share s of its field's prior variance v₀ that is explained. For a binary task:

    read:    v = v₀(1 − s);  m = Σμx;  V = Σvx²;  p = sigmoid((level + m) / √(1 + πV / 8))
    update:  h = p(1 − p);  g = y − p;  μ ← μ + vxg / (1 + hV);  v ← v(1 − vx²h / (1 + hV))

Any other task is run on its standardised label, with h = 1 / `NOISE` and g = (y − m)h. A field with
a memory τ first forgets: a = exp(−Δt / τ);  μ ← aμ;  s ← a²s.
"""

import math
from typing import NamedTuple

import numpy as np

from hedgerank.core import formulas
from hedgerank.core.arrays import Array
from hedgerank.core.compiled import compilable, compiled
from hedgerank.core.keys import Keys, combine
from hedgerank.state.outcomes import Schedule
from hedgerank.state.posterior_table import FIELD_BITS, VALUES, place_of

NOISE = 0.55  # the variance of a standardised label that no key explains
MOST_TAGS = 8  # of a row's tags, the first so many have a key
NOWHERE = -1  # as an index: there is no such column

bin_of, moderated = compilable(formulas.bin_of), compilable(formulas.moderated)


class Fields(NamedTuple):
    """The fields that are in use, with an entry for each in every array."""

    salt: Keys  # its lowest bits are the `FIELD_BITS` of its keys
    columns: Array  # [fields, 2]: of `RowKeys.keys`
    tags: Array  # which of `RowKeys.tags`
    length: Array  # which of `RowKeys.lengths`
    bins: Array
    memory: Array
    of_user: Array  # whether the user is part of the key
    priors: Array  # [fields, tasks]
    effects: Array  # [fields, tasks]: the output to which Σμx is added
    explained: Array  # the output that is the mean of the first task's s, weighted by v₀x²
    parts: Array  # [fields, tasks]: the output to which Σsx² is added, times the `part_share`
    part_share: Array  # [fields, tasks]: of the prior variance of all the fields in that part


class Tasks(NamedTuple):
    """The labelled tasks. The first outputs are their predicted links, less `level`."""

    is_binary: Array
    level: Array


class _Row(NamedTuple):
    """The keys of the row at hand, and their sums."""

    key: Keys
    field: Array
    x: Array
    place: Array
    decay: Array
    mean: Array  # for each task
    variance: Array
    prior: Array  # for each output, the Σv₀x² by which it is to be divided


@compiled
def replay(
    entries: Array,
    words: Keys,
    room: Array,
    fields: Fields,
    tasks: Tasks,
    rows: tuple[Keys, Keys, Array],
    schedule: Schedule,
    outcome_keys: tuple[Keys, Keys, Array],
    outcomes: tuple[Array, ...],
    outputs: Array,
    derivatives: bool,
    progress: Array,
) -> bool:
    """Read rows into `outputs` and learn outcomes, in the order of a schedule.

    `progress` holds the number of each that is done. Returns False if it stopped because the
    table needs more `room`. With `derivatives`, a field's outputs are not its effects but the
    derivatives of the links in the log of its prior.
    """
    size, count = MOST_TAGS * len(fields.salt), len(tasks.level)
    row = _Row(
        np.empty(size, np.uint64),
        np.empty(size, np.uint32),  # numba checks each use of a signed index for a minus
        np.empty(size, np.float32),
        np.empty(size, np.uint32),
        np.empty(size, np.float32),
        np.empty(count, np.float32),
        np.empty(count, np.float32),
        np.empty(outputs.shape[1], np.float32),
    )
    time, labels, learned, weight, excess = outcomes
    for turn in range(progress[0], len(schedule.rows) + 1):
        progress[0], reading = turn, turn < len(schedule.rows)
        for at in range(progress[1], schedule.released[turn] if reading else len(time)):
            if _all_missing(labels[at]):  # it must not even bring its keys up to its time
                progress[1] = at + 1
                continue
            if room[0] < size:
                return False
            keys = _find_keys(fields, outcome_keys, at, row)
            _sum(entries, words, fields, row, keys, time[at])
            keys = _claim_entries(entries, words, room, fields, row, keys, time[at], excess[at])
            _update(entries, fields, tasks, row, keys, labels[at], learned[at], weight[at])
            progress[1] = at + 1
        if reading:
            keys = _find_keys(fields, rows, schedule.rows[turn], row)
            _sum(entries, words, fields, row, keys, schedule.times[turn])
            _read(entries, fields, tasks, row, keys, outputs[schedule.rows[turn]], derivatives)
    return True


@compilable
def field_key[Bits: (Keys, np.uint64)](salt: np.uint64, hashed: Bits) -> Bits:
    """A hash that began with a field's salt, marked as that field's."""
    return (hashed & ~FIELD_BITS) | (salt & FIELD_BITS)


@compilable
def _all_missing(labels: Array) -> bool:
    missing = True
    for label in labels:
        missing &= math.isnan(label)
    return missing


@compilable
def _find_keys(fields: Fields, rows: tuple[Keys, Keys, Array], at: int, row: _Row) -> int:
    """List a row's keys, and count them. It has none in a field where a value is missing."""
    keys, tags, lengths = rows
    count = 0
    for field, salt in enumerate(fields.salt):
        hashed, complete = salt, True
        for column in (fields.columns[field, 0], fields.columns[field, 1]):
            if column > NOWHERE:
                hashed = combine(hashed, keys[at, column])
                complete &= keys[at, column] != 0
        if fields.length[field] > NOWHERE:
            place = bin_of(lengths[at, fields.length[field]], fields.bins[field])
            hashed = combine(hashed, np.uint64(place))
        if complete and fields.tags[field] == NOWHERE:
            row.key[count], row.field[count], row.x[count] = field_key(salt, hashed), field, 1
            count += 1
        elif complete:
            first = count
            for place in range(min(MOST_TAGS, tags.shape[2])):
                tag = tags[at, fields.tags[field], place]
                if tag != 0:
                    row.key[count] = field_key(salt, combine(hashed, tag))
                    count += 1
            for each in range(first, count):
                row.field[each], row.x[each] = field, 1 / math.sqrt(count - first)
    return count


@compilable
def _sum(entries: Array, words: Keys, fields: Fields, row: _Row, keys: int, time: int) -> None:
    """Look the keys up, and add up m and V as of a time. An empty entry is a key's prior."""
    tasks, one = len(row.mean), np.float32(1)
    for each in range(keys):  # a loop of its own, so that the cache misses overlap
        row.place[each] = place_of(words, row.key[each])
    for task in range(tasks):
        row.mean[task] = row.variance[task] = 0
    for each in range(keys):
        place, field, x, decay = row.place[each], row.field[each], row.x[each], one
        if fields.memory[field] and time > np.int64(words[place, 1]):
            idle = (time - np.int64(words[place, 1])) / fields.memory[field]
            decay = np.float32(math.exp(np.float32(-min(idle, 20.0))))
        row.decay[each] = decay
        for task in range(tasks):
            explained = decay * decay * entries[place, VALUES + tasks + task]
            row.mean[task] += x * decay * entries[place, VALUES + task]
            row.variance[task] += x * x * fields.priors[field, task] * (one - explained)


@compilable
def _read(
    entries: Array,
    fields: Fields,
    tasks: Tasks,
    row: _Row,
    keys: int,
    out: Array,
    derivatives: bool,
) -> None:
    count = len(row.mean)
    for output in range(len(out)):
        out[output] = row.prior[output] = 0
    for task in range(count):
        out[task] = _link(tasks, row, task) - tasks.level[task]
    for each in range(keys):
        place, field, x, decay = row.place[each], row.field[each], row.x[each], row.decay[each]
        for task in range(count):
            if fields.parts[field, task] != NOWHERE:
                explained = decay * decay * entries[place, VALUES + count + task]
                out[fields.parts[field, task]] += x * x * fields.part_share[field, task] * explained
            if fields.effects[field, task] == NOWHERE:
                continue
            effect = x * decay * entries[place, VALUES + task]
            if derivatives:
                unexplained = 1 - decay * decay * entries[place, VALUES + count + task]
                prior = x * x * fields.priors[field, task]
                effect = unexplained * _derivative(tasks, row, task, effect, prior)
            out[fields.effects[field, task]] += effect
        output = fields.explained[field]
        if output != NOWHERE:
            prior = x * x * fields.priors[field, 0]
            out[output] += prior * decay * decay * entries[place, VALUES + count]
            row.prior[output] += prior
    for output in range(len(out)):
        if row.prior[output]:
            out[output] /= row.prior[output]


@compilable
def _link(tasks: Tasks, row: _Row, task: int) -> float:
    link = tasks.level[task] + row.mean[task]
    return moderated(link, row.variance[task]) if tasks.is_binary[task] else link


@compilable
def _derivative(tasks: Tasks, row: _Row, task: int, effect: float, prior: float) -> float:
    """Of a link in the log of one key's prior, while the key has little evidence: its effect and
    its variance are then both proportional to the prior."""
    if not tasks.is_binary[task]:
        return effect
    shrink = moderated(1.0, row.variance[task])
    link = (tasks.level[task] + row.mean[task]) * shrink
    return shrink * (effect - link * shrink * prior * math.pi / 16)


@compilable
def _claim_entries(
    entries: Array,
    words: Keys,
    room: Array,
    fields: Fields,
    row: _Row,
    keys: int,
    time: int,
    excess: bool,
) -> int:
    """Keep the keys that this outcome may move, each with an entry that is up to its time."""
    tasks, kept = len(row.mean), 0
    for each in range(keys):
        field, key, place, decay = row.field[each], row.key[each], row.place[each], row.decay[each]
        if excess and not fields.of_user[field]:
            continue
        if words[place, 0] != key:
            place = place_of(words, key)  # another new key of this row may have taken it
            room[0] -= words[place, 0] == 0
            words[place, 0] = key
        elif decay < 1:
            for task in range(tasks):
                entries[place, VALUES + task] *= decay
                entries[place, VALUES + tasks + task] *= decay * decay
        if time > np.int64(words[place, 1]):
            words[place, 1] = time
        row.place[kept], row.field[kept], row.x[kept] = place, field, row.x[each]
        kept += 1
    return kept


@compilable
def _update(
    entries: Array,
    fields: Fields,
    tasks: Tasks,
    row: _Row,
    keys: int,
    labels: Array,
    learned: Array,
    weight: float,
) -> None:
    count, one = len(labels), np.float32(1)
    for task in range(count):
        if math.isnan(labels[task]):
            continue
        prediction, curvature, precision = _link(tasks, row, task), 1 / NOISE, 1 / NOISE
        if tasks.is_binary[task]:
            prediction = 1 / (1 + math.exp(np.float32(-prediction)))
            curvature, precision = prediction * (1 - prediction), 1.0
        damping = weight / (1 + weight * curvature * row.variance[task])
        if not math.isnan(learned[task]):  # a correction adds to the gradient, but no evidence
            prediction, curvature = learned[task], 0.0
        step = np.float32((labels[task] - prediction) * precision * damping)
        gain = np.float32(curvature * damping)
        for each in range(keys):
            place, x = row.place[each], row.x[each]
            unexplained = one - entries[place, VALUES + count + task]
            moved = fields.priors[row.field[each], task] * unexplained * x
            entries[place, VALUES + task] += moved * step
            entries[place, VALUES + count + task] += unexplained * moved * x * gain
