"""Which examples a late label becomes, and the inputs that are kept for it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hedgerank.config import Config
from hedgerank.core.batches import LabelledBatch
from hedgerank.core.keys import mix
from hedgerank.core.saved import SavedArrays
from hedgerank.ranker import correctable
from hedgerank.ranker.corrections import Corrections
from hedgerank.ranker.pace import Pace

DAY = 86_400_000
TASKS = {"buy": {"label": "a"}, "stars": {"label": "b", "kind": "real"}}


def served(numbers, day, *, labels=np.nan, changes=None):
    """Impressions, or with `changes` corrections. A row's inputs are its number and the day."""
    numbers, size = np.array(numbers), len(numbers)
    return LabelledBatch(
        slots=numbers[:, None],
        tags=np.zeros((size, 0, 1), np.int64),
        numbers=np.full((size, 1), day, np.float32),
        facts=np.zeros((size, 0)),
        given=np.zeros((size, 2)),
        position=np.zeros(size, np.int64),
        impression=np.full(size, changes is None),
        labels=np.broadcast_to(np.float32(labels), (size, 2)),
        weight=np.ones(size, np.float32),
        ids=numbers[:, None],
        time=np.full(size, day * DAY),
        label_changes=None if changes is None else np.broadcast_to(changes, (size, 2)),
        row_key=mix(numbers.astype(np.uint64)),
    )


def learn(corrections, batch):
    """The examples of a batch. The state then goes through a save."""
    examples, _ = corrections.examples(batch, np.ones(2, bool), Pace())
    corrections.restore(corrections.state().writable())
    return examples


@pytest.fixture
def corrections():
    """It has learned rows 1 to 100 on day 1, of which the first 10 were bought."""
    corrections = Corrections(Config.read({"log": {"item": "item"}, "tasks": TASKS}))
    learn(corrections, served(range(1, 101), 1, labels=[[n < 10, 3] for n in range(100)]))
    return corrections


def test_a_correction_has_its_rows_old_inputs_and_controls_that_balance_it(corrections):
    examples = learn(corrections, served(range(51, 81), 1, changes=[1, 0]))
    examples = examples.take(np.argsort(-examples.labels[:, 0], kind="stable"))
    assert examples.slots[:30, 0].tolist() == list(range(51, 81))
    assert examples.labels.sum(axis=0).tolist() == [30, 0]
    assert examples.observed.sum(axis=0) * 0.4 == pytest.approx([30, 0])  # the rate is now 0.4


def test_impressions_are_learned_as_the_early_part_of_their_labels(corrections):
    learn(corrections, served(range(51, 81), 1, changes=[1, 2]))
    examples = learn(corrections, served([101], 1, labels=[0, 3]))
    assert examples.observed[0] == pytest.approx([10 / 40, 1])
    assert examples.labels[0] == pytest.approx([0, 3 + 60 / 101])


def test_a_label_that_was_missing_is_learned_with_the_old_inputs(corrections):
    examples = learn(corrections, served([7], 2, labels=[np.nan, 5], changes=[0, 0]))
    assert (examples.numbers == 1).all()
    assert (examples.labels.sum(axis=0).tolist(), examples.observed.sum()) == ([0, 5], 1)


def test_inputs_are_forgotten_after_late_days_and_do_not_follow_an_evicted_slot(corrections):
    corrections.forget(np.array([7]))
    assert learn(corrections, served([7], 2, changes=[1, 0])).slots[0, 0] == 0
    learn(corrections, served([200], 10, labels=0))
    assert not learn(corrections, served([8], 10, changes=[1, 0]))


@given(st.lists(st.integers(0, 300), min_size=1, max_size=8))
def test_the_kept_rows_stay_under_the_cap_and_each_is_found_with_its_own_inputs(sizes):
    kept, numbers = correctable.CorrectableRows(SavedArrays()), np.arange(1, 1 + sum(sizes))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(correctable, "_MOST_BYTES", 8000)
        for some in np.split(numbers, np.cumsum(sizes)[:-1]):
            batch = served(some, 0) if len(some) else served([1], 0).take(slice(0))
            inputs = {
                name: getattr(batch, name) for name in ("slots", "tags", "numbers", "position")
            }
            kept.add(correctable.KeptInputs(**inputs, key=batch.row_key, time=batch.time), since=0)
            assert sum(array.nbytes for array in kept.state().under("rows").values()) <= 8000
    found, inputs = kept.find(mix(numbers.astype(np.uint64)), 0)
    assert found.sum() >= min(len(numbers), 80)
    assert numbers[found].tolist() == (inputs.slots[:, 0].tolist() if inputs else [])
