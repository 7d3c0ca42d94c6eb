import pytest
from hypothesis import given
from hypothesis import strategies as st

from fabric_schemas.job_ids import IdParts, input_names


@pytest.mark.parametrize(
    ("job", "parts"),
    [
        ("abc", ("abc", None, None, 1)),
        ("abc-0", ("abc", None, 0, 1)),
        ("abc-r2", ("abc", None, None, 2)),
        ("abc-17-r10", ("abc", None, 17, 10)),
        ("abc-clean-up", ("abc", "clean-up", None, 1)),
        ("abc-stage_2-3-r2", ("abc", "stage_2", 3, 2)),
    ],
)
def test_an_id_says_where_its_job_belongs(job, parts):
    assert IdParts.of(job) == parts


@given(st.text("ar0127-_\n", max_size=12))
def test_any_text_is_written_as_it_was_read(text):
    assert str(IdParts.of(text)) == text


def test_a_step_holds_its_own_jobs_and_not_those_of_a_step_with_a_longer_name():
    jobs = ["abc-train-0", "abc-train-0-r2", "abc-train-eval", "abc-train-eval-r2", "abd-train-0", "abc-r2"]

    def within(group):
        return [job for job in jobs if IdParts.of(job).is_within(IdParts.of(group))]

    assert within("abc-train") == jobs[:2]
    assert within("abc") == jobs[:4]
    assert within("abc-train-eval") == within("abc-train-0") == []


def test_inputs_are_named_by_step_unless_two_pipelines_share_the_name():
    names = input_names(["a-prepare-r2", "a-train-3-r2", "b-7-r2", "a-eval", "c-eval"])
    assert list(names.values()) == ["prepare", "train/3", "b-7", "a-eval", "c-eval"]
