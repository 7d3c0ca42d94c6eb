import pytest

from tests.support.builders import node
from tests.support.simulation import Scenario


class Fleet(Scenario):
    """Nodes n0, n1... of 8 GPUs. Work is packed from n0."""

    def __init__(self, nodes=3, teams=("vision", "speech", "robots"), racks_of=None, **file):
        labels = [{"rack": f"r{n // racks_of}"} if racks_of else {} for n in range(nodes)]
        config = {
            "teams": {team: {} for team in teams},
            "topology": [{"name": "rack", "label": "rack"}],
            **file,
        }
        super().__init__(*(node(f"n{n}", gpus=8, labels=labels[n]) for n in range(nodes)), config=config)
        self.execution.check_ms = 60_000

    def silence(self, name, is_silent=True):
        self.execution.set_silent(name, is_silent)

    def quarantine(self, name):
        record = self.state.health.by_node.get(name)
        return record and record.quarantine

    def why(self, job):
        return self.advisor.explain(job, self.now_ms)[0] or job.reason

    def nodes_of(self, job):
        return [",".join(run.nodes) for run in self.jobs[job].runs]


@pytest.fixture
def fleet():
    return Fleet
