"""One batch's purchases, held to what useless machines have taught."""

from dataclasses import replace

from fabric_jobs.capacity.needs import Bin, Need
from fabric_jobs.capacity.offers import Offer
from fabric_jobs.state import State
from fabric_jobs.state.lessons import Doubt, Lessons, Suspect, suspects_of
from fabric_jobs.state.outcomes import ask_of
from fabric_schemas.reasons import Reason
from fabric_schemas.reasons.provisioner import MachineOnTrial, PurchasesStopped
from fabric_schemas.spec import JobSpec


class Caution:
    def __init__(self, state: State, now_ms: int) -> None:
        self._lessons = Lessons(state, now_ms)
        self._general = self._lessons.doubts(None, state.machines.supply.offers.values())
        self._doubts: dict[Need, dict[Offer, Doubt]] = {}
        self._stopped: dict[Need, Doubt] = {}
        self._awaited: dict[Need, Doubt] = {}
        self._bought: set[Suspect] = set()

    def narrowed(self, need: Need, spec: JobSpec) -> Need:
        """Without the offers that are bought no more for such a job."""
        doubts = self._lessons.doubts(ask_of(spec), need.per_machine)
        stopped = {
            offer: doubt
            for offer, doubt in doubts.items()
            if doubt.is_stopped
            # Only a run would clear such a strike, and one machine is too few for this job to run.
            or (
                need.per_machine[offer] < spec.replicas and any(each.is_unexplained for each in doubt.strikes)
            )
        }
        if stopped:
            need = replace(need, per_machine={k: n for k, n in need.per_machine.items() if k not in stopped})
            self._stopped[need] = max(stopped.values(), key=lambda doubt: len(doubt.strikes))
        self._doubts[need] = doubts
        return need

    def strikes_against(self, offer: Offer) -> int:
        """Of machines that failed altogether, to choose between offers of one price."""
        doubt = self._general.get(offer)
        return len(doubt.suspects) if doubt and doubt.strikes else 0

    def is_in_doubt(self, planned: Bin) -> bool:
        return any(planned.offer in self._doubts[need] for need in planned.held)

    def permits(self, planned: Bin) -> bool:
        """Not a second machine while one is on trial."""
        for need in planned.held:
            if (doubt := self._doubts[need].get(planned.offer)) and self._is_on_trial(doubt):
                self._awaited.update(dict.fromkeys(planned.held, doubt))
                return False
        return True

    def permits_spare(self, offer: Offer) -> bool:
        """For a pool's minimum, which heeds what was learnt for every job that waits."""
        doubts = filter(None, (each.get(offer) for each in (self._general, *self._doubts.values())))
        return not any(doubt.is_stopped or self._is_on_trial(doubt) for doubt in doubts)

    def note_purchase(self, offer: Offer) -> None:
        self._bought.update(suspects_of(offer.key))

    def awaits_trial(self, need: Need) -> bool:
        return need in self._awaited

    def reason(self, need: Need) -> Reason | None:
        """Why nothing is bought for it, if useless machines are the cause."""
        if doubt := self._awaited.get(need):
            return MachineOnTrial.model_validate(doubt.history())
        if not need.per_machine and (doubt := self._stopped.get(need)):
            return PurchasesStopped.model_validate(doubt.history())
        return None

    def _is_on_trial(self, doubt: Doubt) -> bool:
        return doubt.on_trial is not None or not self._bought.isdisjoint(doubt.suspects)
