"""The manual's examples work, and its links lead somewhere."""

import doctest
import re
import textwrap
import tomllib
from pathlib import Path

import pytest

import hedgerank

ROOT = Path(__file__).parent.parent
PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*/README.md")])
_FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def blocks(page, language):
    """A page's code blocks, each below blank lines that keep its line numbers in a traceback."""
    text = page.read_text("utf-8")
    return [
        "\n" * text.count("\n", 0, found.start(3)) + textwrap.dedent(found[3])
        for found in _FENCE.finditer(text)
        if found[2] == language
    ]


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@each([page for page in PAGES if blocks(page, "python")])
def test_python_examples_run_from_top_to_bottom(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for block in blocks(page, "python"):
        exec(compile(block, page, "exec"), names)


def test_the_examples_in_docstrings_print_what_they_show():
    documented = [hedgerank.fit, *filter(callable, vars(hedgerank.Model).values())]
    text = "\n".join(each.__doc__ or "" for each in documented)
    examples = doctest.DocTestParser().get_doctest(text, {}, "docstrings", None, 0)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert attempted > failed == 0


@each([page for page in PAGES if blocks(page, "toml")])
def test_toml_examples_parse(page):
    assert all(map(tomllib.loads, blocks(page, "toml")))


@each(PAGES)
def test_links_within_the_repository_lead_to_files(page):
    prose = re.sub(r"`[^`\n]*`", "", _FENCE.sub("", page.read_text("utf-8")))
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
