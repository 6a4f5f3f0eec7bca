"""The one table of classes: what each is called, how much it matters, and its ATT&CK technique.

A model keeps its own list of the classes that it tells apart, under any names.
"""

import re
from dataclasses import dataclass, replace
from functools import cache

BENIGN, SUSPICIOUS = "benign", "suspicious"
INDICATOR = "indicator"  # of a flow that the model passes, and that matches the user's list
SEVERITIES = ("low", "medium", "high", "critical")
OTHER_NUMBER = 99  # of a class that resembles none in the table


@dataclass(frozen=True)
class Technique:
    id: str
    name: str
    tactic_id: str
    tactic: str
    parent: "Technique | None" = None  # of a sub-technique


@dataclass(frozen=True)
class AttackClass:
    name: str
    number: int  # never reused: SIEM rules match on it
    title: str
    severity: str  # of one flow; an incident's size can raise it
    technique: Technique | None = None
    aliases: str = ""  # a pattern that finds it in other people's labels, written as lower-case words
    # A pattern for the looser labels of research data, which are scored as this class but not reported so.
    scored_with: str = ""
    probes: bool = False  # its flows only probe, however much they exchange
    reflects: bool = False  # it can be aimed through third parties, whose replies hit the victim
    # Techniques that take the place of the usual one.
    from_outside: Technique | None = None
    by_syn_flood: Technique | None = None

    def technique_when(self, from_outside: bool, syn_flood: bool) -> Technique | None:
        if syn_flood and self.by_syn_flood:
            return self.by_syn_flood
        return self.from_outside if from_outside and self.from_outside else self.technique


_CONTROL, _MOVEMENT = ("TA0011", "Command and Control"), ("TA0008", "Lateral Movement")
_IMPACT = ("TA0040", "Impact")
_ENDPOINT_DOS = Technique("T1499", "Endpoint Denial of Service", *_IMPACT)

# A label that fits several belongs to the first: "Web Attack - Brute Force" is `web`.
_TABLE = (
    AttackClass(BENIGN, 0, "Benign", "informational"),
    AttackClass(SUSPICIOUS, 1, "Suspicious traffic", "low"),
    AttackClass(
        "web",
        5,
        "Web attack",
        "medium",
        Technique("T1190", "Exploit Public-Facing Application", "TA0001", "Initial Access"),
        aliases=r"\bweb|xss|\bsql|injection",
    ),
    AttackClass(
        "scan",
        2,
        "Scan",
        "low",
        Technique("T1046", "Network Service Discovery", "TA0007", "Discovery"),
        aliases="scan|recon|probe",
        scored_with="analysis",
        probes=True,
        from_outside=Technique("T1595", "Active Scanning", "TA0043", "Reconnaissance"),
    ),
    AttackClass(
        "dos",
        3,
        "Denial of service",
        "medium",
        Technique("T1498", "Network Denial of Service", *_IMPACT),
        aliases=r"\bd?r?dos|dos\b|flood",
        reflects=True,
        by_syn_flood=Technique("T1499.001", "OS Exhaustion Flood", *_IMPACT, parent=_ENDPOINT_DOS),
    ),
    AttackClass(
        "bruteforce",
        4,
        "Password guessing",
        "medium",
        Technique("T1110", "Brute Force", "TA0006", "Credential Access"),
        aliases="brute|patator|password",
    ),
    AttackClass(
        "botnet",
        7,
        "Command and control",
        "high",
        Technique("T1071", "Application Layer Protocol", *_CONTROL),
        aliases=r"\bbot|botnet|back ?door|\bc ?[c2]\b",
        scored_with="bot",
    ),
    AttackClass(
        "exploit",
        6,
        "Exploit",
        "high",
        Technique("T1210", "Exploitation of Remote Services", *_MOVEMENT),
        aliases="exploit|shell ?code|worm|heartbleed",
        scored_with="generic|fuzzers",
    ),
    AttackClass(
        "tunnel", 8, "Tunnel", "high", Technique("T1572", "Protocol Tunneling", *_CONTROL), aliases="tunnel"
    ),
    AttackClass(
        "lateral",
        9,
        "Lateral movement",
        "high",
        Technique("T1021", "Remote Services", *_MOVEMENT),
        aliases="lateral",
    ),
    AttackClass(INDICATOR, 10, "Indicator match", "high"),
    AttackClass("other", OTHER_NUMBER, "other", "medium", scored_with="infilt|theft|mitm|ransomware"),
)
CLASSES = {entry.name: entry for entry in sorted(_TABLE, key=lambda entry: entry.number)}
TECHNIQUES = {
    technique.id: technique
    for entry in _TABLE
    for technique in (entry.technique, entry.from_outside, entry.by_syn_flood)
    if technique
}

# What a flow of a recording can be labelled as: benign first, then in order of number.
LABELS = tuple(name for name, entry in CLASSES.items() if name == BENIGN or entry.aliases)


@cache
def attack_class(verdict: str) -> AttackClass:
    """A verdict that is not in the table keeps its name as its title, and borrows from the class it fits."""
    if verdict in CLASSES:
        return CLASSES[verdict]
    like = next((entry for entry in _TABLE if _fits(verdict, entry.aliases)), CLASSES["other"])
    return replace(like, title=verdict)


def broad_class(label: str) -> str | None:
    """The class in the table that another's label is scored as, if any."""
    fitting = (entry for entry in _TABLE if _fits(label, entry.aliases) or _fits(label, entry.scored_with))
    return label if label in CLASSES else next((entry.name for entry in fitting), None)


def _fits(label: str, pattern: str) -> bool:
    return bool(pattern and re.search(pattern, re.sub(r"[\W_]+", " ", label.casefold())))
