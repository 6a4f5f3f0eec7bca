"""Results with chosen cases and leads, so that the views are tested apart from how those are found."""

from dataclasses import replace
from datetime import UTC, datetime

from flowguard.incidents.cases.case import Case, Indicator, Infection, Step
from flowguard.incidents.hosts import Host
from flowguard.incidents.leads import Lead
from tests.reports.scored import NOON, flows, port_scan, result_of, together

ATTACKER, SERVER = "203.0.113.7", "10.0.0.9"
HOST = Host(SERVER, "02:00:00:00:0a:01", "Files-1", ["ann"])


def at(seconds):
    return datetime.fromtimestamp(NOON + seconds, UTC)


def with_findings(result, **changes):
    return replace(result, findings=replace(result.findings, **changes))


def lead(number=0, text="a name that few look up"):
    server = f"198.51.100.{number}"
    return Lead(
        src_ip=SERVER,
        dst_ip=server,
        dst_port=8443,
        hostname=text,
        score=0.4,
        reasons=[text, "a second reason"],
        start=at(5),
        end=at(65),
        flows=3,
        summary=f"{SERVER} to {server} ({text}) on 8443/tcp: 3 flows",
        filter=f"ip.addr == {server}",
        hosts=[HOST],
        input=0,
    )


def only_leads(count):
    clean = result_of(flows(5, "benign", SERVER, "198.51.100.0", 8443))
    return with_findings(clean, leads=[lead(number) for number in range(count)])


def takeover(text="shell.example", infected=True, filler=0):
    """A scan, guessing, a login, `filler` other steps, and on the next day a call back."""
    guessing = flows(20, "bruteforce", ATTACKER, SERVER, 8080, at=60)
    result = result_of(together(port_scan(50, source=ATTACKER, target=SERVER), guessing))
    first, second = (one.id for one in sorted(result.incidents, key=lambda one: one.start))
    host = HOST if text == "shell.example" else Host(SERVER, None, text, [text])
    case = Case(
        id="case-1",
        severity="high",
        summary=f"{ATTACKER} broke into {SERVER}, which called {text}.",
        start=at(0),
        end=at(86_400),
        hosts=[ATTACKER, SERVER],
        local_hosts=[host],
        infected=[Infection(host, at(90))] if infected else [],
        incidents=[first, second],
        steps=[
            Step(at(0), ATTACKER, SERVER, 1, f"{ATTACKER} scanned {SERVER}.", first),
            Step(at(60), ATTACKER, SERVER, 8080, f"{ATTACKER} guessed passwords.", second),
            Step(at(90), ATTACKER, SERVER, 8080, f"A login as {text} worked.", None, "login"),
            *(
                Step(at(100 + step), ATTACKER, SERVER, 8080, "It asked again.", None)
                for step in range(filler)
            ),
            Step(at(86_400), SERVER, ATTACKER, 4444, f"{SERVER} connected back.", None, "call back"),
        ],
        outcomes=[f"a login as {text} worked", "a connection back"],
        typed_indicators=[Indicator("address", ATTACKER), Indicator("domain", text)],
    )
    incidents = [replace(one, case=case.id) for one in result.incidents]
    return with_findings(
        result, incidents=incidents, cases=[case], leads=[replace(lead(1, text), hosts=[host])]
    )
