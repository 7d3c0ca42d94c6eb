"""A folder inside a git work tree is packed as git sees it."""

import io
import os
import random
import shutil
import tarfile

import pytest

from fabric_jobs.storage.sources import MAX_SOURCE_BYTES, SourceError, pack_folder
from tests.support.repositories import add_submodule, committed, git, git_home, write  # noqa: F401

pytestmark = pytest.mark.usefixtures("git_home")

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 12345\n"


def packed(folder, **options):
    """The entries other than folders, and the omissions without their fixes."""
    out = io.BytesIO()
    archive = pack_folder(folder, out, **options)
    with tarfile.open(fileobj=io.BytesIO(out.getvalue())) as tar:
        entries = {entry.name: entry for entry in tar if not entry.isdir()}
    return entries, [clause.rpartition("; ")[0] for clause in archive.omissions]


def names(folder, **options):
    return set(packed(folder, **options)[0])


def empty(*paths):
    return dict.fromkeys(paths, "")


def test_j11_committed_files_arrive_and_excluded_ones_do_not(tmp_path):
    code = committed(
        tmp_path / "code", {".gitignore": "data/\n.venv\n*.pyc", "pkg/data/loader.py": "", "gone": ""}
    )
    write(tmp_path / "home", {".config/git/ignore": "notes.txt"})
    write(code, {".git/info/exclude": "private.env"})
    write(
        code, empty("private.env", "notes.txt", "new.py", "data/x", "pkg/data/x", "a.pyc", ".venv/pyvenv.cfg")
    )
    (code / "gone").unlink()

    assert names(code) == {".gitignore", "new.py", "pkg/data/loader.py"}
    assert packed(code)[1] == ["left out as git ignores them: data/, notes.txt, private.env"]
    assert names(code / "pkg") == {"data/loader.py"}


def test_a_folder_of_ignored_data_with_a_placeholder_is_reported(tmp_path):
    code = committed(tmp_path / "code", {".gitignore": "data/*\n*.o", "data/.gitkeep": "", "src/a.c": ""})
    write(code, empty("data/train.csv", "src/a.o"))
    assert packed(code)[1] == ["left out as git ignores them: data/"]


def test_fabricignore_removes_what_is_committed_and_brings_back_what_is_ignored(tmp_path):
    code = committed(tmp_path / "code", {".gitignore": "data/\n*.tmp", "docs/a": "", "docs/keep": ""})
    write(code, {".fabricignore": "docs/**\n!docs/keep\n!data/", ".git/info/exclude": "*.env"})
    write(code, empty("data/a", "data/more/b", "data/c.tmp", "data/d.env"))
    assert names(code) == {".gitignore", ".fabricignore", "docs/keep", "data/a", "data/more/b"}


@pytest.mark.parametrize("file", [".gitignore", ".git/info/exclude"])
@pytest.mark.parametrize("pattern", ["build/", "*", "/build/**"])
def test_a_folder_named_inside_an_ignored_one_is_packed(tmp_path, file, pattern):
    code = write(committed(tmp_path / "code", {"a": ""}), {file: pattern, "build/app/lib/main.py": ""})
    assert names(code / "build/app") == {"lib/main.py"}


def test_other_patterns_still_hold_in_a_named_folder_that_is_excluded(tmp_path):
    code = write(committed(tmp_path / "code", {".gitignore": ".env"}), {".git/info/exclude": "try/\nkey"})
    assert names(write(code / "try", empty(".env", "key", "main.py"))) == {"main.py"}


def test_odd_names_and_committed_clutter_arrive(tmp_path):
    odd = [
        ":(top)a",
        "-b",
        "c\nd",
        'e "f"',
        "g*",
        "é",
        os.fsdecode(b"\xe9"),
        "__pycache__/x",
        "env/pyvenv.cfg",
    ]
    code = committed(tmp_path / "code", empty(*odd) | {".gitignore": "*secret"})
    write(code, empty("__pycache__/y", "env/bin/python", ":!secret", ":new"))
    assert names(code) == {*odd, ".gitignore", ":new"}


def test_submodules_and_nested_repositories_are_asked_in_their_turn(tmp_path):
    library = committed(tmp_path / "library", {"model.bin": "", ".gitignore": "*.tmp"})
    code = committed(tmp_path / "code", {".gitignore": "*.bin"})
    add_submodule(code, "lib", library, library)
    add_submodule(code, "absent", library, library)
    git(code, "submodule", "update", "--init", "lib")
    write(code, empty("lib/a.tmp", "lib/new.bin"))
    write(
        committed(code / "nested", empty("kept.bin")), {".git/info/exclude": "key", "key": "", "new.bin": ""}
    )

    entries, omissions = packed(code)
    assert set(entries) - {".gitignore", ".gitmodules"} == {
        "lib/.gitignore", "lib/model.bin", "lib/new.bin", "nested/kept.bin"
    }  # fmt: skip
    assert omissions == ["submodules that are empty: absent/"]
    assert packed(code / "absent")[1] == ["submodules that are empty: ./"]


def test_a_sparse_linked_work_tree_says_what_it_lacks(tmp_path):
    code = committed(tmp_path / "code", empty("app/a.log", "far/deep/b", "docs/c") | {".gitignore": "*.log"})
    git(code, "worktree", "add", tmp_path / "linked")
    git(tmp_path / "linked", "sparse-checkout", "set", "--cone", "--sparse-index", "app")
    entries, omissions = packed(write(tmp_path / "linked", {".fabricignore": "docs/"}))
    assert set(entries) == {".gitignore", ".fabricignore", "app/a.log"}
    assert omissions == ["left out of the sparse checkout: far/"]


def test_modes_and_links_come_from_git_where_the_disk_has_none(tmp_path):
    code = write(tmp_path / "code", empty("run.sh"))
    (code / "run.sh").chmod(0o755)
    (code / "link").symlink_to("run.sh")
    git(committed(code, {}), "config", "core.fileMode", "false")
    git(code, "config", "core.symlinks", "false")
    (code / "run.sh").chmod(0o644)
    (code / "link").unlink()
    git(code, "checkout", "link")

    entries, _ = packed(code)
    assert (entries["run.sh"].mode, entries["link"].linkname) == (0o755, "run.sh")


def test_what_cannot_arrive_is_reported(tmp_path):
    code = write(tmp_path / "code", {"weights": POINTER, "results/baseline": ""})
    (code / "out").symlink_to(tmp_path)
    os.mkfifo(committed(code, {}) / "pipe")
    entries, omissions = packed(code, exclude=[code / "results"])
    assert set(entries) == {"weights"}
    assert omissions == [
        "committed, but left out as results are written there: results/",
        "links left out as they lead out of the source: out",
        "only Git LFS pointers: weights",
        "sockets, pipes or devices left out: pipe",
    ]


def test_committed_files_that_are_ignored_give_way_to_the_limit(tmp_path):
    code = committed(tmp_path / "code", {".gitignore": "data/", "data/loader.py": "1", "data/big": ""})
    os.truncate(code / "data/big", MAX_SOURCE_BYTES)
    entries, omissions = packed(code)
    assert set(entries) == {".gitignore", "data/loader.py"}
    assert omissions == ["committed, but left out to fit the limits on a source: data/big"]


def test_omissions_are_bounded_and_printable(tmp_path):
    code = committed(tmp_path / "code", {".gitignore": "*.x"})
    write(code, empty(*(os.fsdecode(b"\x1b\xe9" * 100) + f"{number}.x" for number in range(50))))
    [clause] = pack_folder(code, io.BytesIO()).omissions
    assert clause.isprintable()
    assert len(clause) < 400
    assert "and 46 more" in clause


def test_nothing_that_a_repository_names_is_run(tmp_path):
    code = committed(tmp_path / "code", {".gitattributes": "* filter=x", "a": "1"})
    hook = (
        write(tmp_path, {"hooks/post-index-change": f"#!/bin/sh\ntouch {tmp_path}/ran"})
        / "hooks/post-index-change"
    )
    hook.chmod(0o755)
    for setting in ("core.fsmonitor", "filter.x.clean", "filter.x.process", "core.pager"):
        git(code, "config", setting, hook)
    git(code, "config", "core.hooksPath", hook.parent)
    git(code, "config", "core.worktree", hook.parent)

    assert names(write(code, {"a": "2", "b": ""})) == {".gitattributes", "a", "b"}
    assert not (tmp_path / "ran").exists()


def test_without_git_the_ignore_files_decide_and_that_is_said(tmp_path, monkeypatch):
    code = committed(tmp_path / "code", {".gitignore": "*.log", "a.log": ""})
    monkeypatch.setenv("PATH", str(tmp_path))
    entries, omissions = packed(code)
    assert set(entries) == {".gitignore"}
    assert omissions == ["packed by ignore files alone, as git could not be asked (it is not installed): ./"]


def test_a_bad_pattern_in_fabricignore_is_named(tmp_path):
    with pytest.raises(SourceError, match=r"\.fabricignore has a bad pattern, '\[z-a\]'"):
        names(write(tmp_path / "code", {".fabricignore": "[z-a]"}))


def test_the_digest_is_that_of_the_first_release_in_a_repository_or_out_of_one(tmp_path):
    code = committed(
        tmp_path / "code", {".gitignore": "*.log\nruns/**", "a/b": "1", "a.b": "2", "a-b/c": "3"}
    )
    write(code, empty("logs/x.log", "runs/1/x"))
    (code / "empty").mkdir()
    (code / "link").symlink_to("a/b")
    expected = "sha256:99975b61195d3c2ecf253dd00c3240526d1c9291621eb260203e82812fdc2070"
    assert pack_folder(code, io.BytesIO()).digest == expected
    shutil.rmtree(code / ".git")
    assert pack_folder(code, io.BytesIO()).digest == expected


@pytest.mark.parametrize("seed", range(40))
def test_fabricignore_means_what_the_same_lines_mean_to_git(tmp_path, seed):
    chance = random.Random(seed)
    steps = ["a", "b", "a", "b", "*", "**", "*.py", "[ab]", "[!a]", "?", "x.py", "\\#", "x.py  "]
    lines = [
        chance.choice(["", "", "!"])
        + chance.choice(["", "", "/"])
        + "/".join(chance.choices(steps, k=chance.choice([1, 1, 2, 3])))
        + chance.choice(["", "", "/"])
        for _ in range(5)
    ]
    folders = ["", "a/", "b/", "a/a/", "a/b/", "b/a/", "a/b/a/"]
    files = empty(*(folder + name for folder in folders for name in ("x.py", "c", "#")))
    split = {"": "\n".join(lines[:4]), "a/": lines[4]}
    code = write(
        committed(tmp_path / "code", files), {f"{at}.fabricignore": text for at, text in split.items()}
    )
    twin = write(tmp_path / "twin", files | {f"{at}.gitignore": text for at, text in split.items()})
    git(twin, "init")

    kept = set(git(twin, "ls-files", "--others", "--exclude-standard").splitlines())
    assert names(code) & set(files) == kept & set(files), lines
