"""The tutorial, followed word for word on a part of KuaiRand under the official file names."""

import gzip
import re
import shlex
from pathlib import Path

import polars as pl
import pytest

from hedgerank.cli import main

ROOT = Path(__file__).parents[2]
DATA = ROOT.parent / "shared" / "data" / "kuairand"
OFFICIAL = {
    "log_0425_0502": "log_standard_4_08_to_4_21_pure",
    "log_0503_0505": "log_standard_4_22_to_5_08_pure",
}


@pytest.mark.skipif(not DATA.is_dir(), reason="needs KuaiRand")
def test_the_tutorial_can_be_followed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for file in DATA.glob("*.csv.gz"):
        name = file.name.removesuffix(".csv.gz")
        Path(f"{OFFICIAL.get(name, name)}.csv").write_bytes(gzip.decompress(file.read_bytes()))
    text = (ROOT / "docs" / "tutorial.md").read_text()
    signals, policy = re.findall(r"```toml\n(.*?)```", text, re.DOTALL)
    first, *others = map(shlex.split, re.findall(r"^\$ hedgerank (.*)", text, re.MULTILINE))

    main(first)
    example = (ROOT / "examples" / "kuairand" / "hedgerank.toml").read_text()
    Path("hedgerank.toml").write_text(f"{example}\n{signals}")
    Path("careful.toml").write_text(policy)
    for command in others:
        main(command)

    assert "is unchanged" in capsys.readouterr().out
    assert "fair_watch" in Path("report.html").read_text()
    ranked = pl.read_csv("ranked.csv", infer_schema_length=None)
    parts = ranked.select(pl.sum_horizontal("^value.*$", "^step.*$")).to_series()
    assert ranked["rank"].max() == 5
    assert (parts - ranked["score"]).abs().max() < 1e-9
