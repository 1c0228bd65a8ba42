import pytest


@pytest.fixture(autouse=True)
def files(tmp_path, configure, write_toml, past, today):
    """A config, its log, and the next day's, in the folder where `command` works."""
    past.write_csv(tmp_path / "log.csv")
    today.write_csv(tmp_path / "today.csv")
    write_toml(tmp_path / "hedgerank.toml", configure(log={"path": "log.csv"}))
