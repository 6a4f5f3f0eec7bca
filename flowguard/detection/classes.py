"""What each verdict means to an analyst: its title, its ATT&CK technique and how much it matters."""

import re
from dataclasses import dataclass
from functools import cache

from flowguard.detection.verdicts import BENIGN, SUSPICIOUS

SEVERITIES = ("low", "medium", "high", "critical")


@dataclass(frozen=True)
class Technique:
    id: str
    name: str
    tactic_id: str
    tactic: str

    @property
    def url(self) -> str:
        return f"https://attack.mitre.org/techniques/{self.id}/"


@dataclass(frozen=True)
class AttackClass:
    title: str
    severity: str  # of one flow; an incident's size can raise it
    number: int  # never reused: SIEM rules match on it
    technique: Technique | None = None


_CONTROL = ("TA0011", "Command and Control")
_PUBLIC_FACING = Technique("T1190", "Exploit Public-Facing Application", "TA0001", "Initial Access")

CLASSES = {
    BENIGN: AttackClass("Benign", "informational", 0),
    SUSPICIOUS: AttackClass("Suspicious traffic", "low", 1),
    "scan": AttackClass(
        "Scan", "low", 2, Technique("T1046", "Network Service Discovery", "TA0007", "Discovery")
    ),
    "dos": AttackClass(
        "Denial of service", "medium", 3, Technique("T1498", "Network Denial of Service", "TA0040", "Impact")
    ),
    "bruteforce": AttackClass(
        "Password guessing", "medium", 4, Technique("T1110", "Brute Force", "TA0006", "Credential Access")
    ),
    "web": AttackClass("Web attack", "medium", 5, _PUBLIC_FACING),
    "exploit": AttackClass(
        "Exploit",
        "high",
        6,
        Technique("T1210", "Exploitation of Remote Services", "TA0008", "Lateral Movement"),
    ),
    "botnet": AttackClass(
        "Command and control", "high", 7, Technique("T1071", "Application Layer Protocol", *_CONTROL)
    ),
    "tunnel": AttackClass("Tunnel", "high", 8, Technique("T1572", "Protocol Tunneling", *_CONTROL)),
}
OTHER_NUMBER = 99

# The benchmarks' class names, and a user's own, borrow from the class they resemble. The first match wins.
_RESEMBLANCES = {
    "web": r"\bweb|xss|sql|injection",
    "scan": r"scan|recon|probe",
    "dos": r"\bd?r?dos|flood",
    "bruteforce": r"brute|patator|password",
    "botnet": r"\bbot|backdoor|c&c|\bc2\b",
    "exploit": r"exploit|shellcode|worm|heartbleed",
    "tunnel": r"tunnel",
}


@cache
def attack_class(verdict: str) -> AttackClass:
    if verdict in CLASSES:
        return CLASSES[verdict]
    for name, pattern in _RESEMBLANCES.items():
        if re.search(pattern, verdict.replace("_", " "), re.IGNORECASE):
            like = CLASSES[name]
            return AttackClass(verdict, like.severity, like.number, like.technique)
    return AttackClass(verdict, "medium", OTHER_NUMBER)
