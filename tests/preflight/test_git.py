import pytest

from fabric_jobs.preflight import git
from fabric_jobs.preflight.git import check_out, resolve_ref
from fabric_jobs.preflight.outcomes import Refused


async def test_branches_tags_and_commits_are_fixed_to_a_commit(repository):
    first = repository.commit("one")
    repository.git("tag", "-a", "v1", "-m", "annotated")
    second = repository.commit("two")
    found = [await resolve_ref(repository.url, ref) for ref in ("HEAD", "main", "v1", first)]
    assert found == [second, second, first, first]


async def test_an_old_commit_is_checked_out_as_it_was(repository, tmp_path):
    first = repository.commit("one")
    repository.commit("two")
    await check_out(repository.url, first, tmp_path / "copy")
    assert (tmp_path / "copy/version").read_text() == "one"


async def test_a_ref_that_is_missing_or_ambiguous_is_refused(repository, tmp_path):
    first = repository.commit("one")
    repository.git("tag", "next")
    repository.commit("two")
    repository.git("branch", "next")
    for ref, advice in [
        ("mian", "did you mean 'main'"),
        ("next", "both a branch and a tag"),
        (first[:8], "40 digits"),
    ]:
        with pytest.raises(Refused, match=advice):
            await resolve_ref(repository.url, ref)
    with pytest.raises(Refused, match="no such commit"):
        await check_out(repository.url, "0" * 39 + "1", tmp_path / "copy")
    with pytest.raises(Refused, match="git repository"):
        await resolve_ref(str(tmp_path / "nothing"), "main")


async def test_a_repository_that_lists_without_end_is_refused(repository, monkeypatch):
    repository.commit("1")
    monkeypatch.setattr(git, "MOST_OUTPUT_BYTES", 50)
    with pytest.raises(Refused, match="git lists over 50B"):
        await git.resolve_ref(repository.url, "main")
