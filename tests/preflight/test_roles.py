"""Unlike replicas are judged against the fleet at its best, as like ones are."""

import pytest

from fabric_jobs.preflight.fleet import Fleet
from fabric_jobs.preflight.requirements import Requirements
from fabric_jobs.preflight.roles import judge_roles
from fabric_schemas.spec import Role
from tests.support.builders import Log, claim, node, spec

DECLARED = {
    "pools": [
        {
            "name": "own",
            "nodes": 2,
            "machine": {"cpu": 64, "memory": "1Ti", "gpu": {"model": "A100", "count": 8, "memory": "80Gi"}},
        }
    ]
}


def with_a_faulty_card():
    sound = node("b", gpus=8)
    cards = (sound.gpus[0].model_copy(update={"healthy": False}), *sound.gpus[1:])
    return Log(node("a", gpus=8), sound.model_copy(update={"gpus": cards}), config={})


@pytest.mark.parametrize(
    "log_of",
    [pytest.param(lambda: Log(config=DECLARED), id="nodes not yet reported"), with_a_faulty_card],
)
@pytest.mark.parametrize(("head_gpus", "codes"), [(0, []), (1, ["no_pool_fits"])])
def test_only_what_the_fleet_could_never_hold_is_rejected(log_of, head_gpus, codes):
    state = log_of().state
    fleet = Fleet(state)
    roles = (
        Role(name="head", replicas=1, claim=claim(gpu=head_gpus)),
        Role(name="worker", replicas=2, claim=claim(gpu=8)),
    )

    def judge_part(part):
        return fleet.judge(Requirements.of("default", part, state.config), 0)

    judged = judge_roles(spec().with_roles(roles), state, fleet, judge_part)

    assert ([each.code for each in judged.problems], judged.unknown) == (codes, None)
