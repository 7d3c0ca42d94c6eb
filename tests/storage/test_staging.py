import os

from fabric_jobs.storage.layout import Replica
from fabric_jobs.storage.staging import read_receipt, stage


def folder_of(path, modified_s=1000, **files):
    path.mkdir(parents=True)
    for name, text in files.items():
        (path / name).write_text(text)
        os.utime(path / name, (modified_s, modified_s))
    return path


def test_a_link_never_exposes_a_file_from_outside_the_outputs(store, tmp_path):
    private = folder_of(tmp_path / "outputs-private", key="secret")
    outputs = folder_of(tmp_path / "outputs", model="weights")
    (outputs / "latest").symlink_to("model")
    (outputs / "file").symlink_to(private / "key")
    (outputs / "folder").symlink_to(private)
    (outputs / "indirect").symlink_to("folder/key")
    (outputs / "loop").symlink_to("loop")
    (outputs / os.fsdecode(b"latin-\xe9")).touch()
    os.mkfifo(outputs / "pipe")
    (tmp_path / "log").symlink_to(private / "key")
    replica = Replica("job", 1, 0)

    receipt = stage(store, replica, outputs=outputs, log=tmp_path / "log")

    assert receipt == read_receipt(store, replica.receipt)
    assert {key: store.read(key) for key, _ in store.walk() if key != replica.receipt} == {
        f"{replica.outputs}/latest": b"weights",
        f"{replica.outputs}/model": b"weights",
    }
    assert {item.path: item.reason for item in receipt.skipped} == {
        "file": "link_leaves_outputs",
        "folder": "link_leaves_outputs",
        "indirect": "link_leaves_outputs",
        "loop": "unreadable",
        "latin-\ufffd": "unsafe_name",
        "pipe": "not_a_file",
    }


def test_an_output_folder_replaced_by_a_link_gives_nothing(store, tmp_path):
    (tmp_path / "outputs").symlink_to(folder_of(tmp_path / "private", key="secret"))
    assert stage(store, Replica("job", 1, 0), outputs=tmp_path / "outputs").files == ()


def test_staging_again_from_a_cleared_folder_keeps_the_first_receipt(store, tmp_path):
    replica = Replica("job", 1, 0)
    first = stage(store, replica, outputs=folder_of(tmp_path / "outputs", model="weights"))

    stage(store, replica, outputs=tmp_path / "cleared")

    assert read_receipt(store, replica.receipt) == first
