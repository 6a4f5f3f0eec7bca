"""Write the synthetic examples: ten minutes in a small office, with a port scan, guessing and an infection.

python -m examples.make_examples [FOLDER]
"""

import csv
import sys
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path

from examples.conversations import CLIENT, SERVER, Connection, Network, Packet, ssh_login, tls_record
from examples.packets import client_hello, dns, ethernet, tcp, write_pcap
from flowguard.protocols.ip import ACK, RST, SYN, TCP

START = datetime(2025, 3, 4, 9, tzinfo=UTC).timestamp()
LENGTH = 600
SNAP_LENGTH = 192  # keeps the file small, and every host name whole

ROUTER, SERVER_HOST, PRINTER = "192.168.1.1", "192.168.1.10", "192.168.1.12"
DESKS = [f"192.168.1.{number}" for number in (21, 22, 23, 24, 25)]
SCANNER, GUESSER = "192.168.1.66", "203.0.113.50"
INFECTED, DOWNLOAD_SERVER, CONTROLLER = DESKS[3], "203.0.113.80", "203.0.113.99"

# Names and addresses that are reserved for documentation.
SITES = {
    f"{name}.example.{domain}": f"{network}.{11 + 17 * number}"
    for domain, network in (("com", "198.51.100"), ("org", "192.0.2"))
    for number, name in enumerate(["www", "mail", "static", "api", "docs", "news", "images", "login"])
}
OPEN_PORTS = (22, 80, 445)
LAN_ROUND_TRIP = 0.0004


def look_up(network: Network, time: float, host: str, name: str) -> float:
    client, identity = network.client(host), network.random.getrandbits(16)
    answered = time + network.random.choice([0.001, 0.012, 0.03]) * network.random.uniform(0.7, 1.5)
    network.datagram(time, client, (ROUTER, 53), dns(name, identity))
    network.datagram(answered, (ROUTER, 53), client, dns(name, identity, 0, SITES[name]))
    return answered


def browse(network: Network, desk: str) -> None:
    random = network.random
    time = START + random.uniform(0, 60)
    while time < START + LENGTH - 60:
        for name in random.sample(list(SITES), random.randint(1, 4)):
            time = look_up(network, time + random.expovariate(4), desk, name)
            web = Connection(network, time, desk, (SITES[name], 443), random.uniform(0.008, 0.06))
            web.send(CLIENT, client_hello(name, padding_after=430 - len(name)))
            web.send(SERVER, tls_record(random.randint(2600, 4800), kind=22))
            web.send(CLIENT, tls_record(75), acknowledged=False)
            for _ in range(random.randint(1, 3)):
                web.send(CLIENT, tls_record(random.randint(280, 1100)), random.expovariate(1), False)
                size = min(int(random.lognormvariate(7.8, 1.2)), 16_000)
                web.send(SERVER, tls_record(size), random.expovariate(30))
            web.close(random.choice([CLIENT, SERVER]), random.uniform(1, 30))
        time += random.uniform(20, 160)


def office_work(network: Network) -> None:
    random = network.random
    for desk in DESKS:
        browse(network, desk)
        time, client = START + random.uniform(0, LENGTH - 1), network.client(desk)
        network.datagram(time, client, (ROUTER, 123), b"\x23" + bytes(47))
        network.datagram(time + LAN_ROUND_TRIP, (ROUTER, 123), client, b"\x24\2" + bytes(46))

    for desk in DESKS[1:4]:
        page = Connection(network, START + random.uniform(0, 500), desk, (SERVER_HOST, 80), LAN_ROUND_TRIP)
        request = b"GET /wiki/ HTTP/1.1\r\nHost: intranet.example\r\nUser-Agent: Mozilla/5.0\r\nCookie: id="
        page.send(CLIENT, request + b"0" * random.randint(250, 400) + b"\r\n\r\n")
        size = random.randint(4_000, 20_000)
        page.send(SERVER, b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % size + bytes(size), wait=0.03)
        page.close(SERVER, wait=5)

    job = Connection(network, START + 410, DESKS[2], (PRINTER, 9100), LAN_ROUND_TRIP)
    job.send(CLIENT, 48_000)
    job.close(wait=0.4)

    shell = Connection(network, START + 75, DESKS[0], (SERVER_HOST, 22), LAN_ROUND_TRIP)
    ssh_login(shell, b"OpenSSH_9.6")
    shell.send(CLIENT, 148, wait=4)
    shell.send(SERVER, 1240, wait=0.2)
    for keystroke in range(1, 49):
        pause = random.uniform(3, 25) if keystroke % 8 == 1 else random.uniform(0.08, 0.4)
        shell.send(CLIENT, 36, pause, acknowledged=False)
        shell.send(SERVER, 36 if keystroke % 8 else random.randint(200, 3000))
    shell.close(wait=2)


def port_scan(network: Network) -> None:
    """A half-open scan of the server's first thousand ports, in random order."""
    random = network.random
    time, scanner = START + 180, network.client(SCANNER)
    for port in random.sample(range(1, 1001), 1000):
        time += random.expovariate(400)
        target = (SERVER_HOST, port)
        for delay, src, dst, flags in [(0, scanner, target, SYN), *_answer(scanner, target)]:
            data = tcp(src, dst, flags, options=b"\2\4\5\xb4" if flags & SYN else b"")
            network.segment(time + delay * random.uniform(0.9, 1.1), src, dst, flags, data)


def _answer(scanner: tuple[str, int], target: tuple[str, int]) -> list[tuple]:
    if target[1] in OPEN_PORTS:
        return [(LAN_ROUND_TRIP, target, scanner, SYN | ACK), (1.5 * LAN_ROUND_TRIP, scanner, target, RST)]
    return [(LAN_ROUND_TRIP, target, scanner, RST | ACK)]


def password_guessing(network: Network) -> None:
    """Four workers try SSH passwords from outside. The server delays each refusal, and allows three."""
    random = network.random
    for _ in range(4):
        time = START + 330 + random.uniform(0, 0.3)
        for _ in range(16):
            guess = Connection(network, time, GUESSER, (SERVER_HOST, 22), 0.021)
            ssh_login(guess, b"libssh_0.10.6")
            for _ in range(3):
                guess.send(CLIENT, random.choice([84, 84, 100]))
                guess.send(SERVER, 52, wait=random.uniform(1.7, 2.6), acknowledged=False)
            guess.close(wait=0.001)
            time = guess.time + random.uniform(0.01, 0.2)


def infection(network: Network) -> None:
    """A desk fetches a program that poses as a picture, and calls home. The program is only a header."""
    random = network.random
    fetch = Connection(network, START + 240, INFECTED, (DOWNLOAD_SERVER, 80), 0.09)
    fetch.send(CLIENT, f"GET /logo.png HTTP/1.1\r\nHost: {DOWNLOAD_SERVER}\r\n\r\n".encode())
    head = b"HTTP/1.1 200 OK\r\nContent-Type: image/png\r\nContent-Length: 60000\r\n\r\n"
    fetch.send(SERVER, head + b"MZ\x90".ljust(60_000, b"\0"), wait=0.02)
    fetch.close(wait=0.1)
    for number in range(11):
        time = fetch.time + 6 + 30 * number + random.uniform(0, 3)
        call = Connection(network, time, INFECTED, (CONTROLLER, 8080), 0.12)
        request = f"POST /status HTTP/1.1\r\nHost: {CONTROLLER}:8080\r\nContent-Length: 208\r\n\r\n"
        call.send(CLIENT, request.encode() + random.randbytes(208))
        call.send(SERVER, b"HTTP/1.1 200 OK\r\nContent-Length: 48\r\n\r\n" + random.randbytes(48), wait=0.05)
        call.close(wait=0.01)


def write_netflow(path: Path, packets: list[Packet]) -> None:
    """One record for each direction, under nfdump's column names."""
    records = defaultdict(list)
    for packet in packets:
        records[packet.src, packet.dst, packet.protocol].append(packet)
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["ts", "te", "td", "sa", "da", "sp", "dp", "pr", "flg", "ipkt", "ibyt"])
        for (src, dst, protocol), sent in records.items():
            first, last = sent[0].time, sent[-1].time
            flags = "".join(
                letter if any(packet.flags & 0x80 >> bit for packet in sent) else "."
                for bit, letter in enumerate("CEUAPRSF")
            )
            times = [f"{datetime.fromtimestamp(time, UTC):%F %T.%f}"[:-3] for time in (first, last)]
            ends = [src[0], dst[0], src[1], dst[1], "TCP" if protocol == TCP else "UDP"]
            size = sum(len(packet.data) for packet in sent)
            writer.writerow([*times, f"{last - first:.3f}", *ends, flags, len(sent), size])


def write_examples(folder: Path) -> None:
    network = Network(seed=1)
    office_work(network)
    port_scan(network)
    password_guessing(network)
    infection(network)
    packets = sorted(network.packets, key=lambda packet: packet.time)
    frames = [(packet.time, ethernet(packet.data)) for packet in packets]
    write_pcap(folder / "office.pcap", frames, snap_length=SNAP_LENGTH)
    write_netflow(folder / "office-netflow.csv", packets)


if __name__ == "__main__":
    write_examples(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
