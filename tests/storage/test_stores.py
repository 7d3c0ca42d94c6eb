import hashlib
import os

import pytest

from fabric_jobs.local.ports import LOOPBACK, free_port
from fabric_jobs.storage import Corrupt, Digest, Missing, Refused, Unavailable, inputs, open_store
from fabric_jobs.storage.bucket import PART_BYTES
from fabric_jobs.storage.store import verified


def test_what_is_written_is_read_listed_and_deleted(store):
    files = {"a/b.txt": b"hello", "a/c/d #1 100%é+?.bin": b"odd", "ab": b""}
    for key, data in files.items():
        store.write(key, data)

    assert {key: store.read(key) for key in files} == files
    assert dict(store.walk()) == {key: len(data) for key, data in files.items()}
    assert [b"".join(store.stream("a/b.txt", offset)) for offset in (3, 5)] == [b"lo", b""]

    store.delete_tree("a")
    store.delete("never-was")
    assert list(store.walk()) == [("ab", 0)]
    assert store.size("a/b.txt") is None
    with pytest.raises(Missing):
        store.read("a/b.txt")


def test_a_file_of_several_parts_arrives_whole(store, tmp_path):
    data = os.urandom(2 * PART_BYTES + 5)
    (tmp_path / "big").write_bytes(data)
    expected = Digest(len(data), hashlib.sha256(data).hexdigest())
    assert store.upload("big", tmp_path / "big") == expected
    store.write("copy", store.stream("big"))
    assert store.download("copy", tmp_path / "again") == expected


@pytest.mark.parametrize("size", [10, 2 * PART_BYTES])
def test_a_write_whose_source_is_corrupt_leaves_nothing(store, size):
    with pytest.raises(Corrupt):
        store.write("file", verified([bytes(size)], Digest(size, "0" * 64), "source"))
    assert list(store.walk()) == []


@pytest.mark.parametrize("key", ["../up", "/root", "a/../../up", "a//b", ""])
def test_no_key_leaves_the_store(store, key):
    with pytest.raises(Refused, match="not a path inside"):
        store.write(key, b"")


def test_a_folder_follows_no_link(tmp_path):
    (tmp_path / "private").mkdir()
    (tmp_path / "private/key").write_text("secret")
    (tmp_path / "store").mkdir()
    (tmp_path / "store/link").symlink_to(tmp_path / "private")
    store = open_store(tmp_path / "store")
    assert list(store.walk()) == []
    with pytest.raises(Refused, match="through a link"):
        store.read("link/key")


def test_checking_a_location_leaves_no_trace(tmp_path):
    open_store(tmp_path / "not/yet").check_writable()
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "file").touch()
    with pytest.raises(Refused, match="is a file, not a folder"):
        open_store(tmp_path / "file/results").check_writable()


@pytest.mark.parametrize(
    ("fault", "kind"),
    [(503, Unavailable), (429, Unavailable), ("cut", Unavailable), (403, Refused), (404, Missing)],
)
def test_failures_are_sorted_into_for_now_and_for_good(flaky_s3, fault, kind):
    flaky_s3.fault = lambda method, path: fault
    with pytest.raises(kind) as caught:
        open_store(flaky_s3.bucket).write("file", b"data")
    assert type(caught.value) is kind
    assert "\n" not in str(caught.value)


def test_a_wrong_key_is_refused_and_a_closed_port_is_only_down(flaky_s3, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(Refused, match="SignatureDoesNotMatch"):
        open_store(flaky_s3.bucket).check_writable()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{LOOPBACK}:{free_port()}")
    with pytest.raises(Unavailable, match="connection refused"):
        open_store(flaky_s3.bucket).check_writable()


@pytest.mark.parametrize("location", ["ftp://host/data", "s3:///data"])
def test_a_location_that_cannot_be_one_is_refused(location):
    with pytest.raises(Refused, match="s3://"):
        open_store(location)


def test_an_input_is_a_file_or_a_whole_folder(store, tmp_path):
    store.write("corpus/a.txt", b"abc")
    store.write("corpus/more/b.txt", b"de")
    store.write("corpus-2/other.txt", b"not this")

    for name, size in {"corpus": 5, "corpus/": 5, "corpus/a.txt": 3}.items():
        assert inputs.survey(store.url(name)).size_bytes == size
    inputs.fetch(store.url("corpus"), tmp_path / "in/data")
    inputs.fetch(store.url("corpus/a.txt"), tmp_path / "in/one")
    assert (tmp_path / "in/data/more/b.txt").read_text() == "de"
    assert (tmp_path / "in/one").read_text() == "abc"
    with pytest.raises(Missing):
        inputs.survey(store.url("corp"))
