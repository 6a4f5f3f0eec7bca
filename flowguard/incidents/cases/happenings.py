"""The steps of a case besides its incidents: logins, files, shells, connections back, and other talk.

Each says only what the packets show. One that shows a success is an outcome.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass

from flowguard.incidents.cases.plot import CHATTER_PORTS, Plot
from flowguard.incidents.cases.sentences import amounts, extent, on_services, server_of
from flowguard.incidents.conversations import Conversation
from flowguard.incidents.deeds import Deed
from flowguard.incidents.hosts import HOUR, MINUTE
from flowguard.incidents.wording import some
from flowguard.protocols.ip import TCP

MANY_MISSES = 10
NAME_LENGTH = 80  # characters of a file's name

# What a client asks for. The answers are not read, so none is an outcome.
REQUESTS = {
    Deed.SERVICE: "asked {} to create or change a service",
    Deed.TASK: "asked {} to create or run a scheduled task",
    Deed.METHOD: "asked {} to run a method by WMI or DCOM",
    Deed.REPLICATION: "asked {} for a replica of directory data, which can hold password hashes",
    Deed.SQL: "sent {} web requests with SQL in them",
    Deed.INJECTION: "sent {} web requests with commands, code or a path outside the site in them",
}


@dataclass(frozen=True)
class Happening:
    conversations: list[Conversation]  # earliest first
    text: str
    outcome: str | None = None  # one of those in outcomes.py
    subject: str = ""  # the host to which the outcome happened
    other: str = ""  # the host at the other end


def find_happenings(plot: Plot) -> list[Happening]:
    """In order of time. Of those at one time, a cause comes before its effect."""
    with_deeds = [one for one in plot.conversations if one.deeds]
    found: list[Happening] = []
    if with_deeds:
        found += [*_misses(with_deeds, plot), *_logins(with_deeds, plot), *_files(with_deeds, plot)]
        found += _requests(with_deeds)
    elif not plot.unflagged and all(one.dst_ip not in plot.attackers for one in plot.conversations):
        return []  # as most cases are: thousands of them must not slow a scan
    callbacks = list(_callbacks(plot, found))
    called_back = {one for callback in callbacks for one in callback.conversations}
    found += [*callbacks, *_shells([one for one in with_deeds if one not in called_back])]
    found += list(_first_calls(plot, found))
    found += _other_talk(plot, {one for happening in found for one in happening.conversations})
    return sorted(found, key=lambda happening: happening.conversations[0].start)


def _misses(conversations: list[Conversation], plot: Plot) -> Iterator[Happening]:
    missing = (one for one in conversations if one.misses > one.refusals and one.src_ip in plot.attackers)
    for own in _grouped(missing, _channel):
        if (misses := sum(one.misses - one.refusals for one in own)) >= MANY_MISSES:
            client, server, _ = own[0].channel
            text = (
                f"{client} tried paths at {server} {on_services(own)}: {misses:,} were missing or forbidden"
            )
            yield Happening(own, text)


def _logins(conversations: list[Conversation], plot: Plot) -> Iterator[Happening]:
    tries = (one for one in conversations if one.deeds & (Deed.LOGIN | Deed.REFUSED_LOGIN))
    for own in _grouped(tries, _pair):
        client, server = _pair(own[0])
        # Malware that logs in to its owner's server has broken into nothing.
        if client not in plot.actors or (server in plot.actors and (client, server) not in plot.attacks):
            continue
        refused = {one.port: one.start for one in reversed(own) if one.refusals}  # the first time
        accepted = [one for one in own if one.deeds & Deed.LOGIN]
        # An account that worked before any refusal was not guessed.
        before = {
            (one.port, one.user) for one in accepted if one.start < refused.get(one.port, one.start + 1)
        }
        if guessed := [one for one in accepted if (one.port, one.user) not in before]:
            ports = {one.port for one in guessed}
            refusals = sum(one.refusals for one in own if one.port in ports)
            text = (
                f"{client} tried logins at {server} {on_services(guessed)}, "
                f"and one was accepted{_as_user(guessed)} after refusals ({refusals:,} in all)"
            )
            yield Happening(guessed, text, "login", server, client)
        elif accepted and (server in plot.site.local or (client, server) in plot.attacks):
            text = f"{client} logged in to {server} {on_services(accepted)}{_as_user(accepted)}"
            yield Happening(accepted, text, "access", server, client)


def _as_user(accepted: list[Conversation]) -> str:
    users = list(dict.fromkeys(one.user for one in accepted if one.user))
    return f" as {'user ' * (len(users) == 1)}{some(users, 'user', 3)}" if users else ""


def _files(conversations: list[Conversation], plot: Plot) -> Iterator[Happening]:
    moving = Deed.DOWNLOAD | Deed.PUSH | Deed.COPY | Deed.PROGRAM_UPLOAD | Deed.UPLOAD | Deed.MAIL
    moves = (one for one in conversations if one.deeds & moving)
    for own in _grouped(moves, lambda one: (one.src_ip, one.dst_ip, one.deeds & moving, one.incident < 0)):
        first = own[0]
        client, server, deeds = first.src_ip, first.dst_ip, first.deeds
        several = len({one.file for one in own}) > 1
        program, named = "programs" if several else "a program", server_of(own)
        how = "by FTP" if deeds & Deed.FTP_DATA else on_services(own)
        if deeds & Deed.COPY:
            text, giver, taker = f"{client} copied {program} to a share on {server}", client, server
        elif deeds & Deed.PROGRAM_UPLOAD:
            text, giver, taker = f"{client} uploaded {program} to {server} {how}", client, server
        elif deeds & Deed.PUSH:
            text, giver, taker = f"{server} received {program} from {client} {how}", client, server
        elif deeds & Deed.DOWNLOAD and deeds & Deed.FTP_DATA:  # either end can open a data connection
            text, giver, taker = f"{client} received {program} from {server} {how}", server, client
        elif deeds & Deed.DOWNLOAD:
            text, giver, taker = f"{client} downloaded {program} from {named} {how}", server, client
        else:
            yield _sending(own, plot)
            continue
        # An attacker who fetches a program from its victim has delivered nothing.
        is_delivery = (giver in plot.actors or first.incident >= 0) and (taker, giver) not in plot.attacks
        outcome = "upload" if deeds & (Deed.COPY | Deed.PROGRAM_UPLOAD) else "program"
        yield Happening(own, text + _file_names(own), outcome if is_delivery else None, taker, giver)


def _sending(own: list[Conversation], plot: Plot) -> Happening:
    first = own[0]
    giver, taker = first.src_ip, first.dst_ip
    if first.deeds & Deed.MAIL:
        text = f"{giver} sent mail through {server_of(own)} {on_services(own)}"
    elif first.deeds & Deed.FTP_DATA:
        # In FTP's active mode the server opens the data connection.
        giver, taker = (taker, giver) if first.received > first.sent else (giver, taker)
        text = f"{giver} uploaded to {taker} by FTP{_file_names(own)}"
    else:
        text = f"{giver} uploaded to {server_of(own)} {on_services(own)}{_file_names(own)}"
    return Happening(own, text, "file" if giver in plot.callers else None, giver, taker)


def _file_names(conversations: list[Conversation]) -> str:
    names = dict.fromkeys(one.file for one in conversations if one.file)
    short = [name if len(name) <= NAME_LENGTH else f"{name[:50]}...{name[-27:]}" for name in names]
    return f" ({some(short, 'file', 3)})" if short else ""


def _requests(conversations: list[Conversation]) -> Iterator[Happening]:
    for deed, words in REQUESTS.items():
        asking = [one for one in conversations if one.deeds & deed]
        for own in _grouped(asking, _pair) if asking else ():
            yield Happening(own, f"{own[0].src_ip} {words.format(own[0].dst_ip)}")


def _callbacks(plot: Plot, found: list[Happening]) -> Iterator[Happening]:
    """New TCP connections from a victim to its attacker, soon after an attack or a delivery."""
    windows = defaultdict(list)  # by victim and attacker
    for (attacker, victim), roles in plot.attacks.items():
        for role in roles:
            # Neighbours have many reasons to connect, and a scan or a flood gives none.
            is_mild = role.kind in ("scan", "dos") and attacker in plot.site.local
            windows[victim, attacker].append((role.start, role.end + HOUR, is_mild))
    for one in found:
        if one.outcome in ("program", "upload") and one.other in plot.attackers:
            first = one.conversations[0]
            windows[one.subject, one.other].append((first.start + 1, one.conversations[-1].end + HOUR, False))

    def calls_back(one: Conversation) -> bool:
        spans = windows.get((one.src_ip, one.dst_ip))
        if not spans or one.service >> 16 != TCP or not one.opened or not one.talked:
            return False
        # A program on a bare connection is the second stage of a shell that has called back.
        is_bare = one.app_protocol in (None, "tls")  # that stage may go on to speak TLS
        is_fetch = one.deeds & Deed.FTP_DATA or (one.deeds & Deed.DOWNLOAD and not is_bare)
        if is_fetch or one.port in CHATTER_PORTS:
            return False
        is_telling = one.incident >= 0 or one.deeds & Deed.CLIENT_SHELL
        return any(start <= one.start <= end and (is_telling or not mild) for start, end, mild in spans)

    for own in _grouped(filter(calls_back, plot.conversations), _channel):
        victim, attacker, _ = own[0].channel
        shell = " and gave it a command shell" * any(one.deeds & Deed.CLIENT_SHELL for one in own)
        text = f"{victim} connected back to {attacker} {on_services(own)}{shell}: {_measures(own)}"
        yield Happening(own, text, "shell" if shell else "callback", victim, attacker)


def _shells(conversations: list[Conversation]) -> Iterator[Happening]:
    for deed in (Deed.CLIENT_SHELL, Deed.SERVER_SHELL):
        for own in _grouped([one for one in conversations if one.deeds & deed], _channel):
            client, server, _ = own[0].channel
            if deed == Deed.CLIENT_SHELL:
                text = f"{client} connected to {server} {on_services(own)} and gave it a command shell"
                yield Happening(own, text, "shell", client, server)
            elif not any(one.deeds & Deed.CLIENT_SHELL for one in own):
                text = f"{client} got a command shell on {server} {on_services(own)}"
                yield Happening(own, text, "shell", server, client)


def _first_calls(plot: Plot, found: list[Happening]) -> Iterator[Happening]:
    """Whom each caller called first after it was given a program: that suggests that the program ran."""
    given: dict[str, int] = {}
    for delivery in sorted(found, key=lambda one: one.conversations[0].start):
        if delivery.outcome in ("program", "upload") and delivery.subject in plot.callers:
            given.setdefault(delivery.subject, delivery.conversations[0].start)
    told = {one for happening in found for one in happening.conversations}
    openings = {role.start for role in plot.roles}  # a call that opens its incident has that step already
    for one in plot.conversations:
        is_call = one.incident >= 0 and one.dst_ip in plot.controllers and not one.deeds & Deed.DOWNLOAD
        if is_call and one.start > given.get(one.src_ip, one.start):
            del given[one.src_ip]
            if one not in told and one.start not in openings:
                text = f"{one.src_ip} then called {server_of([one])} {on_services([one])}"
                yield Happening([one], text + ", which sent nothing back" * (not one.talked))


def _other_talk(plot: Plot, told: set[Conversation]) -> Iterator[Happening]:
    """The rest of what was not flagged. More of a flagged conversation is news only if it came first."""
    if not plot.unflagged:
        return
    flagged_since: dict[Hashable, int] = {}
    for one in plot.conversations:
        if one.incident >= 0:
            flagged_since.setdefault(_habit(one, plot), one.start)
    guessed_at = {one.channel for one in plot.conversations if one.refusals}
    rest = [
        one
        for one in plot.conversations
        if one.incident < 0
        and one not in told
        and one.channel not in guessed_at
        and _stands_out(one, flagged_since.get(_habit(one, plot)), plot)
    ]
    for own in _grouped(rest, _pair):
        client = own[0].src_ip
        yield Happening(own, f"{client} talked to {server_of(own)} {on_services(own)}: {_measures(own)}")


def _habit(one: Conversation, plot: Plot) -> Hashable:
    """A host's calls home are all one habit, whichever server they go to."""
    return one.src_ip if one.src_ip in plot.callers and one.dst_ip in plot.controllers else one.channel


def _stands_out(one: Conversation, flagged_since: int | None, plot: Plot) -> bool:
    if flagged_since is None:
        return True
    # After guessing on an encrypted service, a long session is all that shows of a login.
    is_session = _pair(one) in plot.attacks and one.longest >= MINUTE
    return is_session or one.start < flagged_since - MINUTE


def _measures(conversations: list[Conversation]) -> str:
    return ", ".join(filter(None, [extent(conversations), amounts(conversations)]))


def _channel(one: Conversation) -> Hashable:
    return one.channel


def _pair(one: Conversation) -> tuple[str, str]:
    return one.src_ip, one.dst_ip


def _grouped(
    conversations: Iterable[Conversation], key: Callable[[Conversation], Hashable]
) -> Iterable[list[Conversation]]:
    groups = defaultdict(list)
    for one in conversations:
        groups[key(one)].append(one)
    return groups.values()
