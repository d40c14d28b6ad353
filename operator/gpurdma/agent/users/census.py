"""Follows the pods from look to look, and keeps the report's list still while their jobs do not change."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Final

from gpurdma.agent.users.readings import Look, Sent, Survey
from gpurdma.agent.users.transport import Proof, Prover
from gpurdma.diagnosis.shortening import stored_bytes
from gpurdma.model.observations import Observations
from gpurdma.model.users import MOST_USER_BYTES, MOST_USERS, User

_LEAST_BYTES_A_SECOND: Final = 4096
"""A fabric's management asks a port for less than this."""
_MOST_IP_SHARE: Final = 0.1
"""The two counters are not read at one moment and count other headers, so they cannot just be subtracted."""
_SIGHTINGS_OF_TRAFFIC: Final = 2


@dataclass
class _Record:
    """What is remembered of one pod."""

    last: Proof
    """What the last survey proved."""
    shown: User | None = None
    sightings: int = 0
    """In how many spans between surveys it has sent from host memory."""


class Census:
    """Turns looks into `status.users`. It is told the time, and does no I/O."""

    def __init__(self, stored: Iterable[User] = ()) -> None:
        """`stored` is the list of the stored report, which stands until looks show otherwise."""
        self._records = {
            user.pod_uid: _Record(Proof(user), user, _SIGHTINGS_OF_TRAFFIC if user.transport == "host" else 0)
            for user in stored
        }
        self._sent: Mapping[str, Sent] = {}
        self._looked_at = 0.0
        self._senders: set[str] = set()
        """The devices that have sent since the last survey."""
        self._nic_names: Mapping[str, list[str]] = {}
        self._tested: set[str] = set()
        self.users = self._listed()

    def _listed(self) -> list[User] | None:
        """Make the list for the report. Where it has no room for all, those without RDMA are left out first."""
        shown = [record.shown for record in self._records.values() if record.shown]
        shown.sort(key=lambda user: (user.transport == "none", user.transport != "host", user.pod_uid))
        sizes = accumulate(stored_bytes(user.to_json()) + 1 for user in shown[:MOST_USERS])
        fitting = sum(size <= MOST_USER_BYTES for size in sizes)
        return sorted(shown[:fitting], key=lambda user: user.pod_uid) or None

    def see_own_traffic(self, nics: Collection[str]) -> None:
        """Take in that a probe or a check has used these NICs, so that what they sent since the last look is nobody's."""
        self._tested.update(nics)

    def see_nothing(self) -> None:
        """Take in a look that failed. Nothing is known of any pod then."""
        self._records = {}
        self.users = None

    def see(self, look: Look, known: Observations, now: float) -> None:
        """Take in a look, with what is known of the node's GPUs and NICs."""
        self._records = {uid: record for uid, record in self._records.items() if uid in look.living}
        self._note_traffic(look.sent, now)
        if look.survey:
            self._take_survey(look.survey, known)
        self.users = self._listed()

    def _note_traffic(self, sent: Mapping[str, Sent], now: float) -> None:
        for device in sent.keys() & self._sent.keys():
            total = sent[device].total - self._sent[device].total
            by_ip = sent[device].by_ip - self._sent[device].by_ip
            is_busy = total > _LEAST_BYTES_A_SECOND * (now - self._looked_at)
            was_tested = not self._tested.isdisjoint(self._nic_names.get(device, ()))
            if is_busy and by_ip <= _MOST_IP_SHARE * total and not was_tested:
                self._senders.add(device)
        self._sent = sent
        self._looked_at = now
        self._tested = set()

    def _take_survey(self, survey: Survey, known: Observations) -> None:
        prover = Prover(survey, known)
        for uid in survey.pods:
            proof = prover.prove(uid)
            if uid in self._records:
                self._follow(self._records[uid], proof)
            else:
                self._records[uid] = _Record(proof)
        self._nic_names = {device.name: prover.nic_names(device) for device in survey.devices}
        self._senders = set()

    def _follow(self, record: _Record, proof: Proof) -> None:
        """Show what two surveys in a row agree on. A survey is no snapshot, and a job takes a while to connect."""
        if self._senders.intersection(record.last.host_only, proof.host_only):
            record.sightings += 1
        if proof.host_only and record.sightings >= _SIGHTINGS_OF_TRAFFIC:
            # It stays so while it pauses, as for a checkpoint.
            if record.shown is None or record.shown.transport != "host" or proof.user == record.last.user:
                record.shown = proof.user.but(transport="host", reason=None)
        elif proof.user == record.last.user:
            record.shown = proof.user
            if not proof.host_only:
                record.sightings = 0
        record.last = proof
