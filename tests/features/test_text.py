import json
import pickle
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from hedgerank.core.errors import ConfigError, ModelError
from hedgerank.features import text
from hedgerank.features.text import DEFAULT_ENCODER, TextEncoder, projection

TEXTS = ["running shoes", "sneakers for jogging", "tax return deadline", "長い 🙂", "word " * 5000]


@pytest.fixture(scope="module")
def snapshot():
    try:
        return text._fetch(DEFAULT_ENCODER, None)
    except ConfigError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def vectors(snapshot):
    return TextEncoder(DEFAULT_ENCODER, 32).encode(TEXTS)


@pytest.fixture
def folder(snapshot, tmp_path):
    (tmp_path / "model.onnx").symlink_to(snapshot / "onnx/model.onnx")
    (tmp_path / "tokenizer.json").symlink_to(snapshot / "tokenizer.json")
    (tmp_path / "1_Pooling").mkdir()
    return tmp_path


def test_similar_texts_get_similar_vectors(vectors):
    assert vectors.shape == (5, 32)
    assert vectors.dtype == np.float32
    similarity = np.corrcoef(vectors)
    assert similarity[0, 1] > similarity[0, 2] + 0.3
    assert vectors.std() == pytest.approx(0.5, abs=0.1)


def test_a_vector_depends_on_neither_batch_nor_thread(vectors):
    encoder = pickle.loads(pickle.dumps(TextEncoder(DEFAULT_ENCODER, 32)))
    with ThreadPoolExecutor(3) as pool:
        alone = list(pool.map(encoder.encode, [[one] for one in reversed(TEXTS)]))
    assert np.array_equal(np.vstack(alone[::-1]), vectors)


def test_blank_texts_are_zeros_and_load_nothing(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    encoder = TextEncoder(DEFAULT_ENCODER, 4)
    assert encoder.encode([None, "", " \n"]).tolist() == [[0] * 4] * 3
    assert encoder.encode([]).shape == (0, 4)
    with pytest.raises(ConfigError, match=r"\[text\]"):
        encoder.encode(["shoes"])


def test_each_distinct_text_is_encoded_once_within_a_bounded_cache(snapshot, monkeypatch):
    seen = []
    monkeypatch.setattr(text, "CACHED_TEXTS", 2)
    monkeypatch.setattr(text._Network, "embed", lambda _, one: seen.append(one) or np.ones(4))
    encoder = TextEncoder(DEFAULT_ENCODER, 4)
    encoder.encode(list("abcabc"))
    encoder.encode(["c", "a"])
    assert seen == list("abca")


def test_a_cached_encoder_opens_no_connection(snapshot, vectors, monkeypatch):
    attempts = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *args, **_: attempts.append(args) or [])
    monkeypatch.setattr(socket.socket, "connect", lambda *args: attempts.append(args))
    assert TextEncoder(DEFAULT_ENCODER, 32).revision == snapshot.name
    pinned = TextEncoder(DEFAULT_ENCODER, 32, revision=snapshot.name)
    assert np.array_equal(pinned.encode(TEXTS[:1]), vectors[:1])
    assert not attempts


def test_a_narrow_encoder_is_padded_with_zeros(folder):
    vector = TextEncoder(str(folder), 400).encode(["shoes"])[0]
    assert not vector[384:].any()
    assert np.sqrt(np.mean(vector[:384] ** 2)) == pytest.approx(0.5)


def test_a_folder_pools_as_its_config_says_and_a_changed_one_is_refused(folder, vectors):
    before = TextEncoder(str(folder), 32)
    assert np.array_equal(before.encode(TEXTS[:1]), vectors[:1])
    config = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
    (folder / "1_Pooling/config.json").write_text(json.dumps(config))
    assert np.abs(TextEncoder(str(folder), 32).encode(TEXTS[:1]) - vectors[:1]).max() > 0.1
    with pytest.raises(ModelError, match=f"not {before.revision}"):
        TextEncoder(str(folder), 32, revision=before.revision).encode(["shoes"])


def test_missing_or_damaged_weights_are_refused(folder):
    (folder / "model.onnx").unlink()
    with pytest.raises(ConfigError, match="Export it to ONNX"):
        TextEncoder(str(folder), 8).encode(["shoes"])
    (folder / "model.onnx").write_text("cut short")
    with pytest.raises(ModelError, match="cannot be read"):
        TextEncoder(str(folder), 8).encode(["shoes"])


def test_the_projection_is_orthonormal_and_never_changes():
    rows = projection(384, 32)
    np.testing.assert_allclose(rows @ rows.T, np.eye(32), atol=1e-12)
    assert rows.sum() == pytest.approx(2.1162240944, abs=1e-9)


def test_a_proxy_s_refusal_is_a_config_error(monkeypatch):
    hub, httpx = pytest.importorskip("huggingface_hub"), pytest.importorskip("httpx")

    def download(name, *, local_files_only=False, **options):
        raise FileNotFoundError(name) if local_files_only else httpx.ProxyError("403 Forbidden")

    monkeypatch.setattr(hub, "snapshot_download", download)
    with pytest.raises(ConfigError, match=r"could not be fetched.*403 Forbidden"):
        TextEncoder("someone/encoder", 4).encode(["a"])
