"""The package's metadata asks for what the code needs, and no more."""

import re
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
REQUIRED = {each.name: each for each in map(Requirement, PROJECT["dependencies"])}


def test_every_required_package_is_imported():
    source = "\n".join(path.read_text("utf-8") for path in ROOT.glob("src/**/*.py"))
    imported = set(re.findall(r"^ *(?:from|import) (\w+)", source, re.MULTILINE))
    unused = {name for name in REQUIRED if name.replace("-", "_") not in imported}
    assert unused <= {"onnx", "tzdata"}  # for torch's exporter, and for zoneinfo


def test_a_uvicorn_that_cannot_run_the_server_is_not_allowed():
    assert "0.50" not in REQUIRED["uvicorn"].specifier
