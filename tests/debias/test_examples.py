import runpy
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "examples" / "debias"


@pytest.mark.parametrize(
    ("example", "measure", "higher", "lower"),
    [
        ("length", "seconds_long", "watch time", "percentile"),
        ("format_and_source", "by_interest", "clicks", "percentile"),
        ("cold_start", "under_20_views", "length and views", "length"),
        ("region", "distinct_videos", "z alone", "clicks"),
        ("clickbait", "bait", "clicks", "filter below 0.0"),
    ],
)
def test_an_example_shows_what_it_says(example, measure, higher, lower, monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    result = runpy.run_path(str(FOLDER / f"{example}.py"))["result"]
    measured = dict(result["policy", measure].rows())
    assert measured[higher] > measured[lower]
