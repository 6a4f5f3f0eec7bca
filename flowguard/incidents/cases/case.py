"""What a case is made of."""

from dataclasses import dataclass, field
from datetime import datetime

from flowguard.incidents.conversations import Conversation
from flowguard.incidents.hosts import Host


@dataclass(frozen=True)
class Step:
    """An incident, or something that its hosts did. Of many hosts or ports, it gives the busiest."""

    start: datetime | None
    src_ip: str | None
    dst_ip: str | None
    dst_port: int | None
    text: str  # a sentence, which names its hosts by address and leaves out the time
    incident: str | None  # None if its flows were not flagged
    outcome: str | None = None  # the kind of success that it shows, such as `login`


@dataclass(frozen=True)
class Infection:
    host: Host
    since: datetime | None  # when the traffic first shows it


@dataclass(frozen=True)
class Indicator:
    kind: str  # address, domain, url, ja3 or ja4
    value: str


@dataclass(frozen=True)
class Case:
    id: str  # made from its earliest incident's
    severity: str  # its worst incident's, or higher for its outcomes
    summary: str  # a few sentences, which end with its outcomes or say that none was seen
    start: datetime | None
    end: datetime | None
    hosts: list[str]  # the addresses of those who took part, in order of appearance
    local_hosts: list[Host]  # who the local ones were
    infected: list[Infection]  # earliest first
    incidents: list[str]  # their ids, earliest first
    steps: list[Step]  # in order of time
    outcomes: list[str]  # a phrase for each success that the traffic shows
    typed_indicators: list[Indicator]
    unflagged: list[Conversation] = field(default_factory=list, repr=False)  # its evidence holds these too

    @property
    def indicators(self) -> list[str]:
        return [indicator.value for indicator in self.typed_indicators]
