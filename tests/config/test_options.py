"""Every option, alone, changes what a user sees. A new option needs a case here."""

from dataclasses import dataclass, field

import polars as pl
import pytest

import hedgerank
from hedgerank.config.sections import Activity, Features, Log, RankerShape, Task, Training

SECTIONS = {
    "log": Log,
    "features": Features,
    "activity": Activity,
    "tasks": Task,
    "ranker": RankerShape,
    "training": Training,
}
NAMES = ["time", "user_id", "item_id", "tab", "clicked"]
ENCODER = "Xenova/all-MiniLM-L6-v2"


@dataclass
class Case:
    """An option's value, and the sections that both of the compared configs have."""

    value: object
    beside: dict = field(default_factory=dict)


OWN = {"tasks": {"click": {"label": "clicked", "prediction": "chance"}}}
TEXT = {"features": {"text": "title"}}
CASES = {
    "log.kind": Case("events"),
    "log.path": Case("other.csv"),
    "log.candidates": Case("other.csv", {"debias": {"fair": {"task": "click", "given": ["tab"]}}}),
    "log.separator": Case("~", {"log": {"path": "tildes.csv"}}),
    "log.columns": Case(NAMES, {"log": {"path": "headless.csv"}}),
    "log.encoding": Case("cp1252", {"log": {"path": "windows.csv"}}),
    "log.time_format": Case("%y%m%d%H", {"log": {"path": "hours.csv"}}),
    "log.lists": Case({"shown": "topics"}),
    "log.where": Case("tab <> 1"),
    "log.users": Case("users.csv", {"features": {"categorical": ["tab", "plan"]}}),
    "log.items": Case("items.csv", {"features": {"categorical": ["tab", "shelf"]}}),
    "log.time": Case(None),
    "log.user": Case(None),
    "log.item": Case(None),
    "log.request": Case("request_id"),
    "log.position": Case("place"),
    "log.weight": Case("seconds"),
    "log.item_created": Case("born"),
    "log.timezone": Case("Asia/Tokyo"),
    "log.period": Case("week"),
    "features.categorical": Case(["tab", "author"]),
    "features.numeric": Case("length"),
    "features.tags": Case("topics"),
    "features.text": Case("title"),
    "features.vectors": Case("embedding"),
    "features.vector_dimensions": Case(1, {"features": {"vectors": "embedding"}}),
    "features.of_user": Case("device", {"features": {"categorical": "device"}}),
    "features.of_item": Case("colour", {"features": {"categorical": "colour"}}),
    "features.history": Case([["user", "tab"]]),
    "features.max_ids": Case(5),
    "features.max_tags": Case(1, {"features": {"tags": "topics"}}),
    "features.text_encoder": Case("pooled-otherwise", TEXT),
    "features.text_dimensions": Case(4, TEXT),
    "activity.days": Case(25),
    "activity.window": Case(2, {"activity": {"days": 2}}),
    "tasks.label": Case("seconds > 10"),
    "tasks.kind": Case("real"),
    "tasks.prediction": Case("chance"),
    "tasks.scale": Case("logit", OWN),
    "ranker.dimension": Case(3),
    "ranker.cross_layers": Case(0),
    "ranker.cross_rank": Case(3),
    "ranker.hidden": Case([7]),
    "training.seed": Case(1),
    "training.learning_rate": Case(0.0123),
    "training.embedding_rate": Case(0.321),
    "training.batch_size": Case(50),
    "training.min_period_rows": Case(1, {"log": {"period": "hour"}}),
    "training.sample_rows": Case(20),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, impressions):
    folder = tmp_path_factory.mktemp("options")
    log = impressions(range(4), 150).with_columns(
        place=pl.int_range(pl.len()) % 5,
        born=1_700_000_000 + 86_400 * pl.col("item_id"),
        title=pl.format("film {}", pl.col("item_id") % 3),
        embedding=pl.format("{} {}", "length", "tab"),
        device=pl.col("user_id").str.tail(1),
        colour=pl.col("item_id") % 3,
    )
    log.write_csv(folder / "log.csv")
    log.write_csv(folder / "tildes.csv", separator="~")
    (folder / "windows.csv").write_text(log.with_columns(city=pl.lit("Köln")).write_csv(), "cp1252")
    hours = pl.from_epoch("time", "s").dt.to_string("%y%m%d%H")
    log.with_columns(hours).write_csv(folder / "hours.csv")
    log.select(NAMES).write_csv(folder / "headless.csv", include_header=False)
    log.with_columns(tab=pl.col("tab") % 2).write_csv(folder / "other.csv")
    log.select("user_id", plan="device").unique().write_csv(folder / "users.csv")
    log.select("item_id", shelf="colour").unique().write_csv(folder / "items.csv")
    log.drop("device", "colour").head(40).write_csv(folder / "candidates.csv")
    return folder


@pytest.fixture(scope="module")
def encoders(folder):
    """Beside the default sentence encoder, a copy of it that pools tokens in another way."""
    from hedgerank.features import text

    try:
        original = text._fetch(ENCODER, None)
    except hedgerank.ConfigError as error:
        pytest.skip(str(error))
    (folder / "pooled-otherwise" / "1_Pooling").mkdir(parents=True)
    for name in ("onnx/model.onnx", "tokenizer.json"):
        (folder / "pooled-otherwise" / name.split("/")[-1]).symlink_to(original / name)
    (folder / "pooled-otherwise/1_Pooling/config.json").write_text(
        '{"pooling_mode_cls_token": true}'
    )


def seen(sections):
    """The ranking and the honest metrics that a config gives, or None if it gives an error."""
    base = {
        "log": {"path": "log.csv", "time": "time", "user": "user_id", "item": "item_id"},
        "features": {"categorical": "tab"},
        "tasks": {"click": {"label": "clicked"}},
        "training": {"batch_size": 128},
    }
    config = {name: base.get(name, {}) | sections.get(name, {}) for name in base | sections}
    try:
        model = hedgerank.fit(config, threads=1)
        ranked = model.rank("candidates.csv", threads=1)
    except hedgerank.DataError:
        return None
    return ranked.to_dicts(), model.inspect().to_dict()["learning"]


def test_every_option_has_a_case():
    options = {f"{name}.{key}" for name, table in SECTIONS.items() for key in table.model_fields}
    assert options == set(CASES)


@pytest.fixture(scope="module")
def usual(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        first = seen({})
        assert first is not None
        assert seen({}) == first
        yield first


@pytest.mark.parametrize("option", CASES)
def test_an_option_alone_has_a_visible_effect(option, usual, request):
    if option.startswith("features.text"):
        request.getfixturevalue("encoders")
    case, (section, key) = CASES[option], option.split(".")
    change = {key: case.value}
    if section == "tasks":
        change = {"click": case.beside.get("tasks", {}).get("click", {"label": "clicked"}) | change}
    changed = seen(case.beside | {section: case.beside.get(section, {}) | change})
    assert changed is not None
    assert changed != (seen(case.beside) if case.beside else usual)
