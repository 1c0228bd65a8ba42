"""What is refused before anything is connected to."""

import socket

import pytest

import hedgerank
from hedgerank.cluster import connection


@pytest.fixture(autouse=True)
def no_connection(monkeypatch):
    monkeypatch.setattr(socket, "create_connection", lambda *given: pytest.fail("it connected"))


@pytest.mark.parametrize("address", ["local", "auto", "", "head", "ray://head:1", "h:99999", True])
def test_only_a_host_and_port_names_a_cluster(address, configure, past):
    with pytest.raises(hedgerank.ConfigError, match=r"must be HOST:PORT.*never starts one"):
        hedgerank.fit(configure(), past, ray=address)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workers": 2}, "--workers is for a Ray cluster"),
        ({"ray": "head.invalid:1", "workers": 0}, "workers must be at least 1"),
        ({"ray": "head.invalid:1", "threads": 0}, "threads must be at least 1"),
        ({"ray": "head.invalid:1", "device": "cuda"}, "train on CPUs"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, message, own_model, today):
    with pytest.raises(hedgerank.ConfigError, match=message):
        own_model.update(today, **options)


def test_a_missing_extra_is_named(command, model_folder, today, monkeypatch):
    monkeypatch.setattr(connection, "find_spec", lambda name: None)
    today.write_csv("rows.csv")
    words = ["score", model_folder, "rows.csv", "--out", "out.csv", "--ray", "head.invalid:1"]
    assert 'pip install ".[ray]"' in command.error(*words)
