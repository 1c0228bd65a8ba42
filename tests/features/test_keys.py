import uuid

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hedgerank.core.keys import MISSING, Matching, combine, keys_of, keys_of_values, uniform
from hedgerank.io.sources import open_sources


def key(value):
    return int(keys_of_values([value])[0])


def documented(text):
    """The hash as the model format states it, in plain integers."""
    data, state, bits = text.encode(), 0, (1 << 64) - 1
    for start in range(0, len(data), 8):
        state ^= int.from_bytes(data[start : start + 8], "little")
        state = ((state ^ state >> 30) * 0xBF58476D1CE4E5B9) & bits
        state = ((state ^ state >> 27) * 0x94D049BB133111EB) & bits
        state ^= state >> 31
    return state


def test_keys_never_change_because_saved_models_hold_them():
    texts = ["", "7", "007", "9007199254740993", "user-with-a-long-name", "視頻"]
    keys = keys_of_values(texts)
    assert keys.tolist() == [
        0,
        11150189153412188827,
        6752550966384610852,
        14343043145416925478,
        9140723225822912728,
        8941095497494760187,
    ]
    assert combine(keys[1:2], keys[2:3]).tolist() == [4822255656996971034]
    assert uniform(keys[1:2], 3).tolist() == [0.6079628565583848]


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=30)))
def test_a_key_is_the_documented_hash_of_the_text(tails):
    texts = [f"#{tail}#" for tail in tails]
    expected = [documented(text) for text in texts]
    assert keys_of_values(texts).tolist() == expected
    assert keys_of(pl.Series(texts, dtype=pl.String)).tolist() == expected


@pytest.mark.parametrize("seven", ["7", 7.0, "7.0", " 7 ", np.int32(7), np.float32(7)])
def test_an_id_is_the_same_in_any_type(seven):
    assert key(seven) == key(7)


def test_leading_zeros_and_long_integers_keep_their_identity():
    values = [7, "007", "07", 70, -7, 7.5, 2**53, 2**53 + 1, 2**64 + 1, "7a", "a", "A"]
    assert len({key(value) for value in values}) == len(values)
    assert key(2**53 + 1) == key("9007199254740993")


@pytest.mark.parametrize("missing", [None, "", float("nan"), "NA", "NULL", "\\N"])
def test_every_way_to_say_missing_is_one_key(missing):
    assert key(missing) == MISSING


values = st.one_of(
    st.lists(st.none() | st.integers(-(2**63), 2**63 - 1), min_size=1),
    st.lists(st.none() | st.integers(-(10**9), 10**9).map(lambda n: n / 8), min_size=1),
    st.lists(st.none() | st.booleans(), min_size=1),
    st.lists(st.none() | st.text("01.- aé\0", max_size=12), min_size=1),
)


@given(values)
def test_a_column_and_a_request_give_the_same_keys_whatever_the_neighbours(values):
    chunk = next(open_sources(pl.DataFrame({"id": values, "n": 1}))[0].chunks())
    alone = [key(value) for value in values]
    assert keys_of_values(values).tolist() == alone
    assert keys_of(chunk.text("id")).tolist() == alone


@pytest.mark.parametrize("spelt", ["105\t", " 105\n", "\xa0105\u3000", "105.0"])
def test_an_id_is_the_same_in_a_frame_and_in_a_request(spelt):
    assert keys_of_values([spelt]) == keys_of(pl.Series([spelt])) == keys_of_values([105])


def test_a_uuid_has_one_key_in_every_spelling():
    value = uuid.UUID(int=0xABCDEF << 90 | 12345)
    spellings = [value, value.hex, value.hex.upper(), str(value).upper()]
    assert len(set(keys_of_values(spellings))) == 1
    assert len(set(keys_of_values(spellings, Matching.EXACT))) == 4


def test_letter_case_and_width_tell_ids_apart_but_not_categories():
    spellings = ["interest", "Interest", "INTEREST", "ｉｎｔｅｒｅｓｔ"]
    assert len(set(keys_of_values(spellings, Matching.ID))) == 4
    assert len(set(keys_of_values(spellings, Matching.CATEGORY))) == 1
    assert len(set(keys_of(pl.Series(["Größe", "GRÖSSE"]), Matching.CATEGORY))) == 1
