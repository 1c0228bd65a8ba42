import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from safetensors.numpy import load_file

import hedgerank
from hedgerank import ModelError
from hedgerank.scoring import snapshot as snapshots
from hedgerank.scoring.folder import Folder
from hedgerank.scoring.snapshot import FORMAT, Snapshot

FILES = ["arrays.safetensors", "graph.onnx", "manifest.json"]


def manifest(version):
    return {"version": str(version), "config": {"log": {"users": None, "items": None}}}


def numbered(number):
    return Snapshot(manifest(number), b"graph %d" % number, {"n": np.full(number, number)})


def current(folder):
    """The number of a folder's version, whose files must all be of that version."""
    loaded = folder.load()
    expected = numbered(int(loaded.version))
    assert loaded.graph == expected.graph
    assert loaded.arrays["n"].tolist() == expected.arrays["n"].tolist()
    return int(loaded.version)


@pytest.fixture
def folder(tmp_path):
    folder = Folder(tmp_path / "model")
    for number in (1, 2):
        folder.save(numbered(number))
    return folder


types = st.sampled_from(["?", "u1", "i2", "i4", "i8", "u8", "f4", "f8"])
shapes = arrays.array_shapes(min_dims=0, min_side=0, max_side=3)


@given(st.dictionaries(st.text('a/.×" ', min_size=1), arrays.arrays(types, shapes), max_size=5))
def test_any_arrays_come_back_to_the_bit_here_and_in_safetensors_own_reader(saved):
    saved = {name: array.T for name, array in saved.items()}
    with tempfile.TemporaryDirectory() as path:
        Snapshot(manifest("v"), b"", saved).write(Path(path))
        for read in (Snapshot.read(Path(path)).arrays, load_file(Path(path) / FILES[0])):
            assert {n: (a.dtype, a.shape, a.tobytes()) for n, a in read.items()} == {
                n: (a.dtype, a.shape, a.tobytes()) for n, a in saved.items()
            }


@given(st.lists(st.integers(0, 4), max_size=7))
def test_any_run_of_saves_and_rollbacks_keeps_the_current_version_and_one_before(actions):
    with tempfile.TemporaryDirectory() as path:
        folder, kept = Folder(path), []
        for number in actions:  # 0 rolls back
            if number:
                folder.save(numbered(number))
                kept = kept if kept[-1:] == [number] else [*kept[-1:], number]
            elif len(kept) == 2:
                kept.pop()
                assert folder.rollback() == str(kept[0])
            else:
                with pytest.raises(ModelError, match=r"no (model|earlier version)"):
                    folder.rollback()
            assert len(folder.versions()) == len(kept)
            assert not kept or current(folder) == kept[-1]


def test_a_process_killed_at_any_line_of_a_save_leaves_a_model(folder, tmp_path):
    Folder(tmp_path / "new").save(numbered(3))
    script = Path(__file__).with_name("kill_during_save.py")
    words = [sys.executable, script, folder.path, tmp_path / "new", tmp_path / "left"]
    subprocess.run(words, check=True)
    left = [Folder(p) for p in sorted((tmp_path / "left").iterdir(), key=lambda p: int(p.name))]
    found = [current(each) for each in left]
    assert found == sorted(found)
    assert found.count(2) > 20
    assert found.count(3) > 5
    for each, before in zip(left, found, strict=True):
        each.save(numbered(4))
        assert current(each) == 4
        assert len(list(each.path.glob("[!.]*"))) == 2
        assert each.rollback() == str(before)


def test_a_full_disk_leaves_the_model_as_it_was(folder, monkeypatch):
    def full(path):
        raise OSError(28, "No space left on device")

    before = sorted(folder.path.iterdir())
    monkeypatch.setattr(snapshots, "sync", full)
    with pytest.raises(ModelError, match="No space left"):
        folder.save(numbered(3))
    assert sorted(folder.path.iterdir()) == before


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("share", [None, 0, 0.5])
def test_a_lost_or_truncated_file_is_refused_and_rollback_works(folder, name, share):
    path = folder.versions()[-1] / name
    data = path.read_bytes()
    path.unlink()
    if share is not None:
        path.write_bytes(data[: int(len(data) * share)])
    with pytest.raises(ModelError, match=r"is damaged.*hedgerank rollback"):
        folder.load()
    assert folder.rollback() == "1"
    assert current(folder) == 1


def test_a_save_over_a_damaged_version_keeps_the_last_sound_one(folder):
    (folder.versions()[-1] / FILES[0]).write_bytes(b"")
    folder.save(numbered(3))
    assert folder.rollback() == "1"


def test_a_newer_format_is_neither_read_nor_overwritten_and_rollback_works(folder):
    path = folder.versions()[-1] / "manifest.json"
    path.write_text(json.dumps({"format": FORMAT + 1}))
    for action in (folder.load, lambda: folder.save(numbered(3))):
        with pytest.raises(ModelError, match="Upgrade hedgerank"):
            action()
    assert path.exists()
    assert folder.rollback() == "1"


def test_other_files_in_the_folder_are_left_alone(folder):
    (folder.path / "version-notes").mkdir()
    (folder.path / "hedgerank.toml").touch()
    folder.save(numbered(3))
    assert {"version-notes", "hedgerank.toml"} < {path.name for path in folder.path.iterdir()}


def test_a_reader_always_finds_a_whole_version_while_others_save(folder):
    with ThreadPoolExecutor(2) as pool:
        saves = [pool.submit(Folder(folder.path).save, numbered(n)) for n in range(3, 40)]
        while not all(save.done() for save in saves):
            assert current(folder) >= 2
    assert [save.exception() for save in saves] == [None] * 37
    assert len(folder.versions()) == 2


def test_a_model_is_three_plain_files(base_folder):
    (version,) = Folder(base_folder).versions()
    assert sorted(path.name for path in version.iterdir()) == FILES


def test_a_larger_model_replaces_a_smaller_one_whole(
    model_folder, base_model, configure, past, today
):
    serving = hedgerank.load(model_folder)
    larger = hedgerank.fit(
        configure(ranker={"dimension": 24}, tasks={"stars": None}), [past, today]
    )
    larger.save(model_folder)
    assert hedgerank.load(model_folder).score(today).equals(larger.score(today))
    Folder(model_folder).save(numbered(1))  # the first version's files are now gone
    assert serving.score(today).equals(base_model.score(today))


def test_of_two_updates_from_one_version_the_second_cannot_erase_the_first(
    model_folder, impressions
):
    first, second = hedgerank.load(model_folder), hedgerank.load(model_folder)
    first.update(impressions([6]))
    second.update(impressions([7]))
    first.save(model_folder)
    with pytest.raises(ModelError, match="Load it again"):
        second.save(model_folder)
    assert hedgerank.load(model_folder).version == first.version
