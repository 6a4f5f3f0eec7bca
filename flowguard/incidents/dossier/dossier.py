"""All that `explain` tells, gathered while a scan runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np

from flowguard.addresses import Network
from flowguard.errors import UsageError
from flowguard.incidents.cases.case import Case, Step
from flowguard.incidents.conversations import ConversationLog
from flowguard.incidents.dossier.activity import Activity, describe_activity, without_questions
from flowguard.incidents.dossier.followed import FollowedFlows
from flowguard.incidents.dossier.parts import Part, PartLog
from flowguard.incidents.dossier.standing import Standing, standings, why
from flowguard.incidents.dossier.subject import Party, has_address
from flowguard.incidents.findings import Findings
from flowguard.incidents.hosts import Host, HostLog, Sought, is_local
from flowguard.incidents.incidents import Incident
from flowguard.incidents.judged import Judged
from flowguard.incidents.leads import Lead
from flowguard.incidents.profiles import carried_data
from flowguard.incidents.times import to_datetime


@dataclass(frozen=True)
class Identity:
    ip: str
    local: bool
    holders: list[tuple[datetime | None, Host]]  # each machine that had the address, and from when


@dataclass(frozen=True)
class Dossier:
    host: Identity
    peer: str | None  # as it was asked for: an address or a name
    peers: list[Identity]  # its addresses
    standing: Standing  # of all the flows in question
    why: list[str]
    incidents: list[Incident]  # those that hold any of these flows, most severe first
    cases: list[Case]  # each with only the steps that concern them
    leads: list[Lead]
    activity: Activity | None  # without a peer
    parts: list[tuple[Part, list[str]]]  # with a peer; each with its own `why`
    part_count: int


class DossierLog:
    """Memory follows the flows in question."""

    def __init__(
        self, host: Party, peer: Party | None, sensitivity: str, payload_columns: Sequence[str]
    ) -> None:
        self._host, self._peer, self._sensitivity = host, peer, sensitivity
        self._followed = FollowedFlows(sensitivity, payload_columns)
        self._hosts = HostLog()
        self._conversations = ConversationLog()
        self._parts = PartLog()
        self._home: Sequence[Network] = ()

    def add(self, batch: Judged) -> None:
        self._home = batch.home
        ends = [*self._host.ips, *(self._peer.ips if self._peer else ())]
        if (telling := has_address(batch.flows, "src", ends) | has_address(batch.flows, "dst", ends)).any():
            self._hosts.add(
                batch.scored.filter(telling), batch.flows["verdict"].filter(telling), 0, batch.home
            )
        is_client = has_address(batch.flows, "src", self._host.ips)
        chosen = is_client | has_address(batch.flows, "dst", self._host.ips)
        if self._peer:
            chosen &= self._peer.is_in(batch.flows, is_client)
        if not chosen.any():
            return
        flows = self._followed.add(batch, chosen, is_client)
        if self._peer:
            self._parts.add(flows, np.flatnonzero(chosen), batch.inputs)
            return
        scored = without_questions(batch.scored.filter(chosen), flows["is_question"])
        # Data that is never answered can still be an upload, if the host sends it.
        wanted = carried_data(flows) & is_client[chosen]
        self._conversations.add(scored, batch.hourly[chosen], 0, wanted, np.zeros(len(flows), bool))

    def finish(self, findings: Findings) -> Dossier:
        host, incident_of = self._host.only_address(), findings.kept.incident_of
        if not self._followed.count:
            raise UsageError(f"{self._host} and {self._peer} are both in the input, but share no flow")
        batches = ((np.zeros(len(flows), np.intp), flows) for flows in self._followed)
        (standing,) = standings(batches, 1, incident_of)
        rules = {rule.line: rule for rule, _ in findings.allowed}
        parts = self._parts.finish(self._followed, incident_of) if self._peer else []
        peers = self._peer_addresses(parts)
        incidents = [one for one in findings.incidents if one.number in standing.incidents]
        own_ids = {one.id for one in incidents}

        def concerns(one: Step | Lead) -> bool:
            ends = {one.src_ip, one.dst_ip}
            return host in ends and (not self._peer or not ends.isdisjoint(peers))

        narrowed = (replace(case, steps=_own_steps(case, own_ids, concerns)) for case in findings.cases)
        cases = [case for case in narrowed if case.steps or not own_ids.isdisjoint(case.incidents)]
        return Dossier(
            host=self._identity(host, standing),
            peer=str(self._peer) if self._peer else None,
            peers=[self._identity(ip, standing) for ip in peers],
            standing=standing,
            why=why(standing, self._sensitivity, rules),
            incidents=incidents,
            cases=cases,
            leads=list(filter(concerns, findings.leads)),
            activity=None
            if parts
            else describe_activity(host, self._followed, self._conversations, incident_of),
            parts=[(part, why(part.standing, self._sensitivity, rules)) for part in parts],
            part_count=self._parts.count if parts else 0,
        )

    def _peer_addresses(self, parts: list[Part]) -> list[str]:
        """Of those that bear its name, only the ones that this host met."""
        met = {ip for part in parts for ip in part.profile.sources.top | part.profile.targets.top}
        return [ip for ip in self._peer.ips if ip in met] if self._peer else []

    def _identity(self, ip: str, standing: Standing) -> Identity:
        holders = self._hosts.holders(Sought(0, ip, standing.start or 0, standing.end or 0))
        dated = [(to_datetime(since or None), holder) for since, holder in holders]
        return Identity(ip, is_local(ip, self._home), dated)


def _own_steps(case: Case, incidents: set[str], concerns: Callable[[Step], bool]) -> list[Step]:
    """A step names only its busiest hosts, so the first step of each of these incidents counts too."""
    beginnings = {step.incident: step for step in reversed(case.steps) if step.incident in incidents}
    return [step for step in case.steps if concerns(step) or beginnings.get(step.incident or "") is step]
