import polars as pl
import pytest

import hedgerank
from hedgerank.core.errors import ConfigError
from hedgerank.features.text import DEFAULT_ENCODER, TextEncoder

HARMED = ["running shoes", "trail sneakers", "jogging trainers", "shoes for a marathon"]
HELPED = ["chocolate cake recipe", "how to bake bread", "easy pasta dinner", "apple pie recipe"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, fit, log):
    try:
        TextEncoder(DEFAULT_ENCODER, 1).encode(["is it there?"])
    except ConfigError as error:
        pytest.skip(str(error))
    folder = tmp_path_factory.mktemp("text")
    queries = pl.Series("query", HARMED + HELPED).gather(
        log["user"] % 4 + 4 * (log["x"] > 0).cast(int)
    )
    log.with_columns(queries).write_csv(folder / "log.csv")
    sections = {
        "log": {"item": "widget"},
        "features": {"text": ["query"]},
        "tasks": {"buy": {"label": "sold"}},
        "policy": {"steps": [{"do": "suppress"}]},
    }
    fit(folder / "log.csv", sections).save(folder / "model")
    return folder


def test_the_ranker_and_uplift_carry_over_to_queries_never_seen(folder):
    rows = pl.DataFrame({"widget": 1, "query": ["sneakers for running", "banana bread recipe"]})
    shoes, food = hedgerank.load(folder / "model").score(rows).to_dicts()
    assert shoes["uplift"] < -0.1 < 0.1 < food["uplift"]
    assert shoes["buy"] < 0.4 < 0.6 < food["buy"]


def test_a_request_scores_text_as_a_file_does(folder):
    model = hedgerank.load(folder / "model")
    scored = model.score(folder / "log.csv").filter(widget="1", query=HELPED[0])
    (ranked,) = model.rank([1], context={"query": HELPED[0]}, explain=True)
    assert ranked["signals"]["uplift"] == scored["uplift"][0]
    assert ranked["score"] == scored["buy"][0]
    assert model.rank([{"widget": 1, "query": HARMED[0]}]) == []
