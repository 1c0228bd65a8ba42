"""Damage, a full disk, other accounts, and the removal of old hours."""

import errno
import os
import shutil
import stat
from concurrent.futures import Future

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hedgerank
from hedgerank.core.keys import keys_of_values
from hedgerank.decisions import appender, journal
from hedgerank.decisions.framing import RecordKind, Terms, framed, frames, stamps_of
from hedgerank.decisions.segments import segments_of


@given(st.lists(st.binary(max_size=30), min_size=2, max_size=6), st.data())
def test_one_flipped_bit_costs_one_record(payloads, data):
    stamps = stamps_of(5, [1, 2])
    records = [
        bytearray(framed(RecordKind.FEEDBACK, stamps, each, Terms(7, 9))) for each in payloads
    ]
    damaged = data.draw(st.integers(0, len(records) - 1))
    bit = data.draw(st.integers(0, 8 * len(records[damaged]) - 1))
    records[damaged][bit // 8] ^= 1 << bit % 8
    file = b"".join(records)
    sound = [f for f in frames(file) if f.kind and f.payload(file) is not None]
    assert [f.payload(file) for f in sound] == payloads[:damaged] + payloads[damaged + 1 :]
    assert {(f.wait, f.limit, f.stamps) for f in sound} == {(7, 9, stamps.tobytes())}


def test_damage_costs_only_the_damaged_records_and_is_counted(site, ask, tell):
    client = site.worker()
    for user in range(5):
        tell(client, ask(client, user=user), seen=1)
    site.stop()
    (segment,) = segments_of([site.log])
    data, records = bytearray(segment.path.read_bytes()), segment.index().records
    data[records["start"][2] + 54] ^= 1  # in the second request's time
    data[records["end"][4] - 1] ^= 1
    segment.path.write_bytes(data[:-5])
    unlearned = site.unlearned()
    assert unlearned.rows.features["user_id"].tolist() == keys_of_values([0, 3]).tolist()
    assert "Damaged records skipped: 2." in unlearned.notes


def test_a_full_disk_stops_logging_loudly_and_not_ranking(
    site, ask, tell, metric, monkeypatch, caplog
):
    client, append = site.worker(), appender.write_whole
    tell(client, ask(client, user=1))

    def nearly_full(descriptor, data):
        monkeypatch.setattr(appender, "write_whole", full)
        append(descriptor, data[:100])
        full()

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(appender, "write_whole", nearly_full)
    assert [tell(client, ask(client, user=2)).status_code for _ in range(2)] == [503, 503]
    assert (metric(client, "log_failing"), metric(client, "log_lost_total")) == (1, 4)
    assert caplog.text.count("Cannot log to") == 1
    monkeypatch.undo()
    assert tell(client, ask(client, user=3)).is_success
    assert metric(client, "log_failing") == 0
    users = site.unlearned().rows.features["user_id"]
    assert users.tolist() == keys_of_values([1, 1, 3, 3]).tolist()


def test_feedback_is_synced_before_it_is_acknowledged(site, ask, tell, monkeypatch):
    client, fsync, synced = site.worker(), os.fsync, []

    def noting(descriptor):
        synced.append(os.fstat(descriptor).st_size)
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", noting)
    tell(client, ask(client))
    assert synced[-1] == segments_of([site.log])[0].size()


def test_the_queue_is_bounded(tmp_path):
    lost, durable = [], Future()
    writer = journal.Journal(tmp_path, lost=lost.append, queue_bytes=10)
    writer.add(journal.Appending(bytes(11), hour=0, size=1, durable=durable))
    writer.close()
    assert (lost, str(durable.exception())) == ([1], "the disk does not keep up")


def test_other_accounts_cannot_read_the_log_unless_its_folder_lets_the_group_in(site, ask, tell):
    client = site.worker()
    tell(client, ask(client))
    first = [site.log, *site.log.glob("*/"), *site.log.glob("*/*")]
    assert [stat.S_IMODE(path.stat().st_mode) for path in first] == [0o700, 0o700, 0o600]
    site.log.chmod(0o755)
    site.now += 3600
    tell(client, ask(client))
    last = max(site.log.glob("*/*"))
    assert [stat.S_IMODE(path.stat().st_mode) & 0o47 for path in (last.parent, last)] == [0o40] * 2


def test_little_free_space_is_warned_of_before_the_disk_is_full(site, metric, monkeypatch, caplog):
    client, usage = site.worker(), shutil.disk_usage(site.model)
    for free, low in [(50e9, 0), (5e9, 1), (4e9, 1)]:
        monkeypatch.setattr(
            shutil, "disk_usage", lambda _, n=free: usage._replace(total=1e11, free=n)
        )
        client.tidy()
        assert (metric(client, "log_space_low"), metric(client, "log_free_bytes")) == (low, free)
    assert caplog.text.count("running low on space") == 1


@pytest.mark.parametrize("setting", ["", "keep_days = 2"])
def test_keep_days_removes_only_what_every_version_has_learned(site, ask, tell, setting):
    def hours_after_tidying():
        client.tidy()
        return len(list(site.log.glob("*/")))

    client = site.worker(f"[serving]\n{setting}")
    tell(client, first := ask(client))
    site.now += 3 * 86_400
    tell(client, ask(client))
    assert hours_after_tidying() == 2  # it is old, but unlearned
    site.update()
    assert hours_after_tidying() == 2  # a rollback would need it
    tell(client, ask(client))
    site.update()
    tell(client, first, is_like=1)
    assert hours_after_tidying() == 2  # new feedback needs it
    for _ in range(2):
        tell(client, ask(client))
        site.update(force=True)
    assert hours_after_tidying() == (1 if setting else 2)
    hedgerank.rollback(site.model)
    assert site.update(force=True).rows == 2
