"""A value is the same value however it is typed, in a frame and in a request."""

import polars as pl
import pytest


def click(model, item, **fields):
    """The same row's score in a request and in a frame."""
    in_request = model.rank([{"item_id": item, "tab": 0, **fields}], user="u1")[0]["score"]
    frame = pl.DataFrame({"user_id": ["u1"], "item_id": item, "tab": 0, **fields})
    assert model.score(frame)["click"][0] == pytest.approx(in_request, rel=1e-5)
    return in_request


def test_an_id_with_a_tab_after_it_is_the_known_id(base_model):
    assert click(base_model, "15\t") == click(base_model, 15) != click(base_model, "stranger")


@pytest.mark.parametrize("spelt", ["A3", "ａ３"])
def test_a_category_in_capitals_or_wide_letters_is_the_learned_one(base_model, spelt):
    learned, unseen = (click(base_model, 15, author=author) for author in ("a3", "unseen"))
    assert click(base_model, 15, author=spelt) == learned != unseen


def test_letter_case_tells_users_apart(base_model):
    known, capital, unseen = (
        base_model.rank([15], user=user, context={"tab": 0}) for user in ("u1", "U1", "unseen")
    )
    assert capital == unseen != known
