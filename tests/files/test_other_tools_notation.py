"""Resources as users of Slurm and SkyPilot write them."""

import pytest

from fabric_schemas.files.errors import BadFile
from fabric_schemas.files.job import read_job, validate_job


def read(resources, key="resources"):
    return read_job(f"command: a\n{key}:\n  {resources}".encode())


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("gpu: A100-80GB:8", "gpu: {models: [A100-80GB], count: 8}"),
        ("gpu: gpu:v100:4", "gpu: {models: [v100], count: 4}"),
        ("gpu: gpu:v100", "gpu: {models: [v100]}"),
        ("gpu: gpu:4", "gpu: 4"),
        ("gpu: gpu", "gpu: {}"),
        ("gpu: gres/gpu:a100:2", "gpu: {models: [a100], count: 2}"),
        ("gpu: gres/gpu:a100=2", "gpu: {models: [a100], count: 2}"),
        ("gpu: gres/gpu=2", "gpu: 2"),
        ("gpu: --gres=gpu:2080ti:2", "gpu: {models: [2080ti], count: 2}"),
        ("gpu: gpu:a100_3g.20gb:1", "gpu: {models: [a100], mig: 3g.20gb, count: 1}"),
        ("gpu: a100|h100", "gpu: {models: [a100, h100]}"),
        ("gpu: a100|h100:4", "gpu: {models: [a100, h100], count: 4}"),
        ("gpu: a100, h100:4", "gpu: {models: [a100, h100], count: 4}"),
        ("gpu: gpu:a100|h100:4", "gpu: {models: [a100, h100], count: 4}"),
        ("gpu: a100:4 | h100:4", "gpu: {models: [a100, h100], count: 4}"),
        ("gpu: {models: a100|h100}", "gpu: {models: [a100, h100]}"),
        ("gpu: {A100: 8}", "gpu: {models: [A100], count: 8}"),
        ("gpu: {A100:8, H100:8}", "gpu: {models: [A100, H100], count: 8}"),
        ("gpu: [A100:8, H100:8]", "gpu: {models: [A100, H100], count: 8}"),
        ("gpu: {nvidia.com/gpu: 2}", "gpu: 2"),
        ("gpu: 8xH100", "gpu: {models: [H100], count: 8}"),
        ("gpu: L4:0.5", "gpu: {models: [L4], count: 0.5}"),
        ("gpu: 32GB+:2", "gpu: {memory: 32GB, count: 2}"),
        ("gpu: 2+", "gpu: 2"),
        ("gpu: {memory: 40+}", "gpu: {memory: 40Gi}"),
        ("cpu: 32+", "cpu: 32"),
        ("memory: 32+", "memory: 32Gi"),
        ("memory: 32Gi+", "memory: 32Gi"),
        ("scratch: 500GB+", "scratch: 500GB"),
    ],
)
def test_j20_it_reads_as_the_plain_form_does(written, meant):
    job = read(written)
    assert job == read(meant) == validate_job(job.to_request())
    assert job == read(written, key="Resources")


@pytest.mark.parametrize(
    ("written", "way_forward"),
    [
        ("gpu: a100:2|h100:4", "submit a job for each"),
        ("gpu: a100:2|h100", "write such as a100|h100:4"),
        ("gpu: {A100: 8, H100: 4}", "submit a job for each"),
        ("gpu: gpu:a100:2,gpu:v100:2", "for either model, write"),
        ("gpu: a100&nvlink", "for either model, write"),
        ("gpu: 32GB", "or {slice: 32GB} for a part of one"),
        ("gpu: a100:two", "write such as 2, A100, A100:2"),
        ("gpu: 0,5", "use a point"),
        ("gpu: {models: [A100:8]}", "give the number as `count`"),
        ("memory: 32", "write 32Gi"),
        ("memory: 4x", "write a size such as 32Gi"),
    ],
)
def test_j20_what_could_mean_two_things_is_refused_with_the_way_forward(written, way_forward):
    with pytest.raises(BadFile) as caught:
        read(written)
    assert way_forward in str(caught.value)
