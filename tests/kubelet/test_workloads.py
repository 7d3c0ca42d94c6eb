"""A Job that somebody else creates."""

from tests.support.kube_workloads import Namespace, indexed_job, install_adoption, pod_spec, until_held
from tests.support.waiting import wait_until


def test_an_indexed_job_is_held_steered_and_metered(site):
    config = site.config | {"kubernetes": site.config["kubernetes"] | {"adopt": "labelled"}}
    install_adoption(site, config)
    site.client.apply_config(config)
    team = Namespace(site, "default")
    until_held(team, "default")
    spec = pod_spec('test "$JOB_COMPLETION_INDEX" -lt 4', gpus=0, image=site.image)

    team.apply(indexed_job("indexed", 4, spec, labels={"fabric.dev/team": "default"}))

    named = wait_until(lambda: [job for job in site.client.all_jobs() if job.name == "indexed"], "its job")
    job = site.until(named[0].id)
    assert job.phase == "succeeded", job.message
    [run] = job.runs
    assert [pod["spec"]["nodeName"] for pod in team.pods("indexed")] == [slot.node for slot in run.slots]
    assert run.placed <= run.started <= run.ended
    team.kubectl("delete", "job/indexed")
    site.client.apply_config(site.config)
