import io
import os
import tarfile

import pytest

from fabric_jobs.storage import sources
from fabric_jobs.storage.sources import SourceError, inspect_archive, pack_folder, unpack


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, newline="")
    return folder


def pack(folder, **options):
    out = io.BytesIO()
    return pack_folder(folder, out, **options), io.BytesIO(out.getvalue())


def packed_names(folder, **options):
    with tarfile.open(fileobj=pack(folder, **options)[1]) as tar:
        return [entry.name for entry in tar if not entry.isdir()]


def test_the_digest_depends_on_content_alone(tmp_path):
    first = write(tmp_path / "first", {"a.py": "1", "lib/b.py": "2"})
    second = write(tmp_path / "second", {"lib/b.py": "2", "a.py": "1"})
    os.utime(second / "a.py", (0, 0))
    (second / "a.py").chmod(0o600)
    assert pack(first)[0] == pack(second)[0]

    (second / "a.py").chmod(0o700)
    assert pack(first)[0].digest != pack(second)[0].digest
    assert pack(first)[0].digest != pack(write(first, {"a.py": "3"}))[0].digest


def test_a_folder_comes_back_with_its_modes_and_links(tmp_path):
    folder = write(tmp_path / "code", {"run.sh": "echo", "données/é.txt": "é"})
    (folder / "run.sh").chmod(0o755)
    (folder / "link").symlink_to(folder / "données")
    archive, file = pack(folder)

    assert inspect_archive(file) == archive
    file.seek(0)
    unpack(file, tmp_path / "copy", archive.digest)
    assert (tmp_path / "copy/link/é.txt").read_text() == "é"
    assert pack(tmp_path / "copy")[0] == archive


def test_ignore_files_are_honoured_as_git_does(tmp_path):
    files = dict.fromkeys(
        [
            ".git/HEAD",
            "app/.env",
            "app/a.log",
            "app/data/x",
            "app/out/y",
            "app/main.py",
            "app/env/pyvenv.cfg",
        ],
        "",
    )
    rules = {
        ".gitignore": "\ufeff.env\r\n*.log\r\n",
        "app/.fabricignore": "/data/",
        "app/sub/.gitignore": "!keep.log",
    }
    write(tmp_path, files | rules | {"app/sub/keep.log": "", "app/sub/data/z": ""})
    assert packed_names(tmp_path / "app", exclude=[tmp_path / "app/out"]) == [
        ".fabricignore",
        "main.py",
        "sub/.gitignore",
        "sub/data/z",
        "sub/keep.log",
    ]


def test_a_folder_that_its_repository_ignores_is_packed_when_named(tmp_path):
    write(tmp_path, {".git/HEAD": "", ".gitignore": "build/", "build/app": ""})
    assert packed_names(tmp_path / "build") == ["app"]


def test_a_link_out_of_the_folder_is_refused(tmp_path):
    folder = write(tmp_path / "code", {"a": ""})
    (folder / "data").symlink_to(tmp_path)
    with pytest.raises(SourceError, match=r"data is a link .* outside the source"):
        pack(folder)


def test_a_source_past_the_limit_is_refused_and_its_largest_file_named(tmp_path):
    with (write(tmp_path, {"a.py": "1"}) / "weights.bin").open("wb") as file:
        file.truncate(sources.MAX_SOURCE_BYTES)
    with pytest.raises(SourceError, match=r"limit of 256Mi.*weights\.bin"):
        pack(tmp_path)


def archive_of(*entries):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w:gz") as tar:
        for name, kind, target in entries:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = kind, target
            tar.addfile(entry)
    return io.BytesIO(out.getvalue())


@pytest.mark.parametrize(
    "entries",
    [
        pytest.param([("../outside", tarfile.REGTYPE, "")], id="a step up"),
        pytest.param([("a", tarfile.SYMTYPE, "..")], id="a link up"),
        pytest.param([("a", tarfile.SYMTYPE, "."), ("a/b", tarfile.REGTYPE, "")], id="a file under a link"),
        pytest.param([("a", tarfile.LNKTYPE, "../outside")], id="a hard link"),
        pytest.param([("a", tarfile.REGTYPE, ""), ("a", tarfile.REGTYPE, "")], id="a name twice"),
    ],
)
def test_an_archive_cannot_reach_outside_its_folder(tmp_path, entries):
    with pytest.raises(SourceError):
        inspect_archive(archive_of(*entries))
    with pytest.raises(SourceError, match=r"leads out|not a plain file|twice"):
        unpack(archive_of(*entries), tmp_path / "copy", "sha256:")
    assert [path.name for path in tmp_path.iterdir()] == ["copy"]


def test_links_that_lead_out_only_together_are_refused(tmp_path):
    file = archive_of(("here", tarfile.SYMTYPE, "."), ("up", tarfile.SYMTYPE, "here/.."))
    digest = inspect_archive(file).digest
    file.seek(0)
    with pytest.raises(SourceError, match="leads out"):
        unpack(file, tmp_path, digest)


def test_a_damaged_archive_is_noticed(tmp_path):
    archive, file = pack(write(tmp_path / "code", {"a": "1"}))
    with pytest.raises(SourceError, match="not a whole"):
        unpack(io.BytesIO(file.getvalue()[:-10]), tmp_path / "short", archive.digest)
    with pytest.raises(SourceError, match="damaged"):
        unpack(file, tmp_path / "other", "sha256:0")
