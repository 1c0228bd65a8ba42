"""A request as rows: what is read, what is refused, and what it costs."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import UNSET

from hedgerank import DataError
from hedgerank.features import values
from hedgerank.features.field_names import FieldNames
from hedgerank.features.requests import RequestParser
from hedgerank.policy.fields import CandidateField
from hedgerank.scoring.ranking import score_together

FIELDS = {
    "tab": st.sampled_from([0, 1, "2", 2.0, None]),
    "author": st.sampled_from(["a1", "a2", "new", None]),
    "length": st.sampled_from([3, 7.5, "12", None]),
    "topics": st.sampled_from([["t1"], "t1|t5", [], ["t2", "t4", "t9"], None]),
    "unread": st.just({"any": ["thing"]}),
}
ITEMS = st.integers(0, 45)
CONTEXTS = st.fixed_dictionaries({"tab": FIELDS["tab"]}, optional={"length": FIELDS["length"]})
CANDIDATES = st.lists(
    ITEMS | st.fixed_dictionaries({"item_id": ITEMS}, optional=FIELDS), min_size=1, max_size=6
)
REQUESTS = st.tuples(st.sampled_from(["u1", "u2", "stranger", None]), CANDIDATES, CONTEXTS)


def as_dict(candidate):
    return candidate if isinstance(candidate, dict) else {"item_id": candidate}


@given(REQUESTS)
def test_a_candidate_scores_as_it_would_alone_and_as_columns(base_model, request):
    user, candidates, context = request
    answer, dicts = base_model.decider().answer, list(map(as_dict, candidates))
    together = answer(user, candidates, context)
    alone = [answer(user, [context | each]).ranking.score[0] for each in dicts]
    assert together.ranking.score.tolist() == pytest.approx(alone, rel=1e-5)
    assert list(together.items) == [each["item_id"] for each in dicts]
    columns = {name: [each.get(name, UNSET) for each in dicts] for name in set().union(*dicts)}
    assert answer(user, columns, context).listed() == together.listed()


@given(st.lists(REQUESTS, min_size=2, max_size=4))
def test_requests_that_are_scored_together_get_their_own_answers(base_model, asked):
    decider = base_model.decider({"value": {"click * COALESCE(length, 1)": 1}})
    requests = [decider.request(*each) for each in asked]
    answers = map(
        decider.decide, requests, score_together(base_model.scorer, requests), strict=False
    )
    for answer, each in zip(answers, asked, strict=True):
        alone = decider.answer(*each)
        assert answer.items == alone.items
        assert answer.ranking.score == pytest.approx(alone.ranking.score, rel=1e-5)
        for name in ("watch", "stars", "item.views", "user.active_days"):
            assert answer.scored.columns[name] == pytest.approx(
                alone.scored.columns[name], rel=1e-5
            )


RULES = {
    "value": {"click * COALESCE(length, 1)": 1},
    "steps": [
        {"do": "drop", "where": "item % 5 = 0 OR author = blocked"},
        {"do": "pin", "where": "length > 10", "at": 2},
        {"do": "filter", "signal": "watch", "below": 20},
        {"do": "limit", "by": "topics", "at_most": 1, "top": 3},
        {"do": "limit", "by": "blocked", "at_most": 3, "top": 4},
    ],
}


@given(st.lists(st.tuples(REQUESTS, st.sampled_from(["a1", ["a2", "a3"]])), min_size=2, max_size=4))
def test_requests_that_are_ranked_together_get_their_own_rankings(base_model, given):
    decider, asked = base_model.decider(RULES), []
    for (user, candidates, context), blocked in given:
        request = decider.request(user, candidates, context | {"blocked": blocked})
        asked.append((request, base_model.scorer.score(request.rows)))
    for answer, each in zip(decider.decide_together(asked), asked, strict=True):
        np.testing.assert_equal(vars(answer.ranking), vars(decider.decide(*each).ranking))


def test_a_context_value_is_converted_once_though_a_candidate_overrides_it(base_model, monkeypatch):
    converted, keys_of_values = [], values.keys_of_values

    def counted(given, matching):
        converted.extend(given)
        return keys_of_values(given, matching)

    monkeypatch.setattr(values, "keys_of_values", counted)
    candidates = [*range(999), {"item_id": 1, "topics": ["own"], "author": "own"}]
    context = {"tab": 0, "topics": ["first", "second"], "author": "shared"}
    features = base_model.decider().request("u1", candidates, context).rows.features
    assert [converted.count(text) for text in ("first", "second", "shared")] == [1, 1, 1]
    assert (features["topics"][:999] == keys_of_values(["first", "second"])).all()
    assert features["topics"][999].tolist() == [keys_of_values(["own"])[0], 0]
    assert (features["author"][[0, 998, 999]] == keys_of_values(["shared"] * 2 + ["own"])).all()


@pytest.mark.parametrize(
    ("candidates", "context"),
    [
        ([{"item_id": 1}, {"item_id": 2, "Length": 9}], {}),
        ([{"item_id": 1, "length": 9}, {"item_id": 2, "Length": 9}], {}),
        ([1, {"item_id": 2, "Length": 9}], {"length": 9}),
        ([{"item_id": 1, "length": 9}], {"Length": 9}),
    ],
)
def test_a_near_miss_is_refused_wherever_it_stands(base_model, candidates, context):
    with pytest.raises(DataError, match='"Length": spell it "length"'):
        base_model.rank(candidates, user="u1", context={"tab": 0} | context)


def test_other_unread_fields_are_ignored():
    FieldNames(["length"]).check([{"lengthy": 1, 7: 1}, {"length": 1, "Length": 2}])


def test_a_dotted_name_is_found_in_a_nested_field(base_model):
    parser = RequestParser(base_model.scorer.encoder.parser, [CandidateField("p.price", "number")])
    candidates = [{"p": {"price": 1}}, {"p.price": 2}, {"p": None}, {"p": {"size": 4}}]
    rows = parser.parse("u1", candidates, {"item_id": 1, "tab": 0, "p": {"price": 9}}).rows
    np.testing.assert_array_equal(rows.extra["p.price as number"], [1, 2, np.nan, 9])


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({}, r'candidates\[1\] has no "tab"'),
        ({"tab": [1]}, 'Field "tab": expected one value'),
        ({"tab": 1, "length": "long"}, 'Field "length": "long" is not a number'),
    ],
)
def test_a_bad_candidate_is_named(base_model, second, message):
    with pytest.raises(DataError, match=message):
        base_model.rank([{"item_id": 1, "tab": 0}, {"item_id": 2} | second], user="u1")


def test_a_time_may_be_spelled_in_any_way_that_a_log_may(base_model):
    parser = base_model.scorer.encoder.parser
    for spelled in (1_704_067_200, 1_704_067_200_000, "2024-01-01 01:00:00+01:00"):
        assert values.parse_time(parser, spelled) == 1_704_067_200_000
    assert values.parse_time(parser, np.int32(1_704_067_200)) == 1_704_067_200_000
    assert values.parse_time(parser, pd.Timestamp("2024-01-01")) == 1_704_067_200_000
    for no_time in ("", "2024-13-01", float("nan"), pd.NaT):
        with pytest.raises(DataError, match="time"):
            values.parse_time(parser, no_time)
