"""Inputs whose keys are not tidy paths, on an S3 server that keeps keys as they are given."""

import random
import re
import secrets
from contextlib import suppress

import pytest
from botocore.session import Session
from hypothesis import given
from hypothesis import strategies as st
from moto.server import ThreadedMotoServer

from fabric_jobs.local.ports import LOOPBACK
from fabric_jobs.storage import Entry, Missing, Refused, StorageError, Unavailable, inputs, open_store
from fabric_jobs.storage.input_paths import input_paths


@pytest.fixture(scope="module")
def endpoint():
    server = ThreadedMotoServer(LOOPBACK, 0, verbose=False)
    server.start()
    yield f"http://{LOOPBACK}:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def bucket_of(endpoint, monkeypatch):
    for name, value in {
        "ENDPOINT_URL": endpoint,
        "ACCESS_KEY_ID": "test",
        "SECRET_ACCESS_KEY": "test",
    }.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    client = Session().create_client(
        "s3", "us-east-1", endpoint_url=endpoint, aws_access_key_id="test", aws_secret_access_key="test"
    )

    def bucket_of(objects):
        name = f"test-{secrets.token_hex(4)}"
        client.create_bucket(Bucket=name)
        for key, text in objects.items():
            client.put_object(Bucket=name, Key=key, Body=text.encode())
        return f"s3://{name}"

    return bucket_of


def tree(folder):
    """Files with their text, and empty folders with None."""
    leaves = (path for path in folder.rglob("*") if path.is_file() or not any(path.iterdir()))
    return {
        str(path.relative_to(folder)): path.read_bytes().decode() if path.is_file() else None
        for path in leaves
    }


LEGAL = {
    name: name for name in ("a%2Fb", "100%", "a#b", "a?b=c", "a+b c", "t\tb", "c\rr", "\x01", "b\\s", "é")
}


@pytest.mark.parametrize(
    ("objects", "staged"),
    [
        pytest.param({"": "", "empty/": "", "a/": "", "a/b": "1"}, {"empty": None, "a/b": "1"}, id="markers"),
        pytest.param({"": ""}, {}, id="only its own marker"),
        pytest.param({"a": "", "a/b": "1", "c": ""}, {"a/b": "1", "c": ""}, id="a marker with no slash"),
        pytest.param({"a//b": "1", "/c": "2", "./d": "3"}, {"a/b": "1", "c": "2", "d": "3"}, id="idle steps"),
        pytest.param({"../../a": "1", "b/..": "2"}, {"%2E%2E/%2E%2E/a": "1", "b/%2E%2E": "2"}, id="steps up"),
        pytest.param(LEGAL, LEGAL, id="odd characters"),
        pytest.param({"a": "1", "a/b": "2"}, {"a~1": "1", "a/b": "2"}, id="a file and a folder"),
        pytest.param({"a/": "1", "": "2"}, {"a": "1", "~1": "2"}, id="a marker with content"),
        pytest.param(
            {"a//b": "1", "a/b": "2", "a/b~1": "3"},
            {"a/b~2": "1", "a/b": "2", "a/b~1": "3"},
            id="one path twice",
        ),
    ],
)
def test_j18_every_object_is_staged(bucket_of, tmp_path, objects, staged):
    location = bucket_of({f"in/{key}": text for key, text in objects.items()} | {"in-2/x": "no"}) + "/in"
    assert inputs.survey(location).size_bytes == len("".join(objects.values()).encode())
    for _ in range(2):
        inputs.fetch(location, tmp_path / "inputs/data")
        assert tree(tmp_path / "inputs/data") == staged
    assert sorted(tmp_path.glob("*")) + sorted(tmp_path.glob("*/*")) == [
        tmp_path / "inputs",
        tmp_path / "inputs/data",
    ]


def test_a_whole_bucket_is_staged_and_its_renamed_keys_are_told(bucket_of, tmp_path):
    location = bucket_of({"/a": "1", "a": "2"})
    inputs.fetch(location, tmp_path)
    assert tree(tmp_path) == {"a": "2", "a~1": "1"}
    assert inputs.survey(location).notes == (
        "keys that cannot be paths are staged under other names: /a as a~1",
    )


def test_a_location_may_hold_odd_characters(bucket_of, tmp_path):
    bucket = bucket_of({"a%20#?/b%2F": "1", "c": "", "c//d": "2"})
    for name, location in {"folder": "a%20#?", "file": "a%20#?/b%2F", "marked": "c"}.items():
        inputs.fetch(f"{bucket}/{location}", tmp_path / name)
    assert tree(tmp_path) == {"folder/b%2F": "1", "file": "1", "marked/d": "2"}


@pytest.mark.parametrize("key", ["a\0b", "x" * 256], ids=["nul", "long"])
def test_a_key_that_no_path_can_stand_for_is_refused_by_name(bucket_of, key):
    with pytest.raises(Refused, match="rename the object") as refusal:
        inputs.survey(bucket_of({f"in/{key}": "1"}) + "/in")
    assert repr(key) in refusal.value.detail


@pytest.mark.parametrize("key", ["a//b", "a/../b", "a\tb"])
def test_a_listing_through_obstore_names_the_key_that_stops_it(bucket_of, key):
    with pytest.raises(Refused, match="rename the object") as refusal:
        list(open_store(bucket_of({key: "1"})).walk())
    assert repr(key) in refusal.value.detail


@pytest.mark.parametrize(
    ("fault", "error"), [(403, Refused), (404, Missing), (503, Unavailable), ("cut", Unavailable)]
)
def test_a_failed_listing_is_sorted_into_for_good_and_for_now(flaky_s3, fault, error):
    flaky_s3.fault = lambda method, path: fault
    with pytest.raises(StorageError) as failure:
        inputs.survey(f"{flaky_s3.bucket}/in/")
    assert failure.type is error


@given(st.sets(st.lists(st.sampled_from(["a", "a~1", "", ".", "..", "%2E%2E"]), max_size=3).map("/".join)))
def test_any_keys_land_on_paths_of_their_own_inside_the_folder(keys):
    folders, files = input_paths("s3://bucket", [Entry(key, 1) for key in keys])
    assert sorted(entry.key for entry in files.values()) == sorted(keys)
    assert folders.isdisjoint(files)
    assert {"", ".", ".."}.isdisjoint(step for path in (*folders, *files) for step in path.split("/"))


def survives(store, name):
    with suppress(StorageError):
        store.write(name, b"1")
        return list(store.walk()) == [Entry(name, 1)] and store.read(name) == b"1"
    return False


def test_which_file_names_survive_a_bucket(flaky_s3):
    chance = random.Random(18)
    letters = [
        chr(code) for code in (*range(1, 0xA1), 0x301, 0x2028, 0xFEFF, 0xFFFD, 0xFFFE, 0xFFFF, 0x1F600)
    ]
    letters = [*(letter for letter in letters if letter != "/"), "\udce9"]
    pieces = [*(letter for letter in letters if letter.isprintable()), "%2F", "%2e", "%00", "..", "&amp;"]
    names = [f"a{letter}b" for letter in letters] + [
        " a",
        "a ",
        " ",
        "...",
        "a.",
        "%2E%2E",
        "x" * 255,
        "é" * 127,
    ]
    names += [
        ".uploads",
        ".uploads/a",
        "a/.uploads/b",
        "a.uploads/b",
        "a.versions",
        "a.versions/b",
        ".versions/a",
    ]
    names += ["".join(chance.choices(pieces, k=chance.randint(3, 8))) for _ in range(100)]

    lost = [
        name for at, name in enumerate(names) if not survives(open_store(f"{flaky_s3.bucket}/{at}"), name)
    ]

    refused_by_obstore = r"[\x00-\x1f\x7f\udc80-\udcff]"
    changed_by_seaweedfs = r"[\\\ufffe\uffff]|(^|/)(\.uploads|[^/]*\.versions)/"
    assert lost == [name for name in names if re.search(f"{refused_by_obstore}|{changed_by_seaweedfs}", name)]
