"""Traffic written out case by case, apart from the simulator that the model was trained on."""

import numpy as np
import pyarrow as pa

from flowguard.addresses import from_text
from flowguard.flows import flow_table
from flowguard.readers.flow_file import save_flows

EPOCH = 1_700_000_000
CLOSED = {"src_flags": 27, "dst_flags": 27}


def table(seconds, src, dst, port, packets, octets, duration=0.0, protocol=6, **columns):
    """Each argument is one value or one per flow; `packets` and `octets` are (sent, received)."""
    count = len(seconds)
    columns |= {"dst_port": port, "protocol": protocol, "duration": duration}
    columns |= dict(
        zip(("src_packets", "dst_packets", "src_bytes", "dst_bytes"), (*packets, *octets), strict=True)
    )
    columns = {"input": 0, "src_port": 33_000 + np.arange(count) * 7 % 30_000} | columns
    return flow_table(
        {name: np.resize(values, count) for name, values in columns.items()}
        | {"start": np.rint((EPOCH + np.asarray(seconds, float)) * 1e6).astype(np.int64)}
        | {
            name: from_text(pa.array(np.resize(hosts, count)))
            for name, hosts in (("src_ip", src), ("dst_ip", dst))
        }
    )


def save(path, *tables):
    with path.open("wb") as stream:
        save_flows(iter(tables), ["made"], [], stream, "parquet")
    return path


def attacks(seed=0):
    """Each one's name: its class, and its flows."""
    random = np.random.default_rng(seed)
    refused = {"packets": (1, 1), "octets": (44, 40), "src_flags": 2, "dst_flags": 20}
    silent = {"packets": (1, 0), "src_flags": 2, "dst_flags": 0}
    lookups = {"protocol": 17, "packets": (1, 1), "duration": 0.04, "dns_queries": 1, "dns_names": 1}
    forged = [f"{a}.{b}.{c}.9" for a, b, c in random.integers(11, 99, (900, 3))]
    chunks = [random.bytes(24).hex() + ".t.example.net" for _ in range(300)]
    domains = ["".join(random.choice(list("abcdefghijklmnopqrstuvwxyz"), 15)) + ".com" for _ in range(300)]
    return {
        "port scan": (
            "scan",
            table(np.arange(500) * 0.002, "10.1.0.66", "10.1.0.5", np.arange(1, 501), **refused),
        ),
        "slow scan": (
            "scan",
            table(
                np.arange(200) * 15.0,
                "198.51.100.4",
                "10.1.0.6",
                random.permutation(1000)[:200] + 1,
                **refused,
            ),
        ),
        "IPv6 scan": (
            "scan",
            table(
                np.arange(300) * 0.01,
                "2001:db8::bad",
                "fd00::5",
                np.arange(1, 301),
                (1, 1),
                (64, 60),
                src_flags=2,
                dst_flags=20,
            ),
        ),
        "sweep": (
            "scan",
            table(
                np.arange(254) * 0.02,
                "10.1.0.67",
                [f"10.2.0.{n}" for n in range(1, 255)],
                445,
                octets=(52, 0),
                **silent,
            ),
        ),
        "shuffled scan": (
            "scan",
            table(
                np.arange(6000) * 0.01,
                "198.51.100.8",
                [f"10.9.{a}.{b}" for a, b in random.integers(1, 255, (6000, 2))],
                random.integers(1, 65536, 6000),
                **refused,
            ),
        ),
        "SYN flood": ("dos", table(np.arange(900) * 0.001, forged, "10.1.0.7", 80, octets=(40, 0), **silent)),
        "one-flow flood": (
            "dos",
            table([5], "198.51.100.5", "10.1.0.8", 80, (2_000_000, 0), (2_000_000 * 1052, 0), 60.0, 17),
        ),
        "SSH guessing": (
            "bruteforce",
            table(
                np.arange(120) * 3.1,
                "198.51.100.6",
                "10.1.0.9",
                22,
                (14, 13),
                (1900 + random.integers(0, 3, 120) * 16, 2900),
                2.9,
                **CLOSED,
            ),
        ),
        "injection": (
            "web",
            table(
                np.arange(600) * 0.05,
                "198.51.100.7",
                "10.1.0.10",
                80,
                (5, 5),
                (random.integers(640, 700, 600), random.choice([1180, 1460], 600)),
                0.04,
                **CLOSED,
            ),
        ),
        "DNS tunnel": (
            "tunnel",
            table(
                np.arange(300) * 0.4,
                "10.1.0.68",
                "10.1.0.53",
                53,
                octets=(108, 190),
                hostname=chunks,
                dns_failures=0,
                **lookups,
            ),
        ),
        "generated domains": (
            "botnet",
            table(
                np.arange(300) * 0.5,
                "10.1.0.69",
                "10.1.0.53",
                53,
                octets=(65, 138),
                hostname=domains,
                dns_failures=1,
                **lookups,
            ),
        ),
    }


def ordinary(seed=0):
    random = np.random.default_rng(seed)

    def moments(count, seconds):
        return np.sort(random.uniform(0, seconds, count))

    def pages(count):
        received = random.lognormal(9.5, 1.5, count).astype(int) + 600
        packets = received // 1400 + 7
        sizes = {
            "packets": (packets // 2 + 5, packets),
            "octets": (random.integers(900, 3000, count) + 26 * packets, received + 52 * packets),
        }
        return sizes | {"duration": random.lognormal(0, 1.5, count)} | CLOSED

    visitors = [f"{a}.{b}.7.{c}" for a, b, c in random.integers(11, 99, (400, 3))]
    desks = [f"10.3.0.{n}" for n in range(10, 210)]
    sites = [
        f"{host}.{site}.com"
        for host in ("www", "api", "mail", "static")
        for site in ("example", "weather", "library", "railway", "market")
    ]
    asked = random.choice(sites, 1500)
    size = 46 + np.char.str_len(asked)
    return {
        "busy web server": table(
            moments(1500, 60), random.choice(visitors, 1500), "10.3.1.1", 443, **pages(1500)
        ),
        "NAT gateway": table(
            moments(1500, 300), "10.3.1.2", random.choice(visitors, 1500), 443, **pages(1500)
        ),
        "busy resolver": table(
            moments(1500, 30),
            random.choice(desks, 1500),
            "10.3.1.3",
            53,
            (1, 1),
            (size, size + random.integers(16, 200, 1500)),
            0.01,
            17,
            hostname=asked,
            dns_queries=1,
            dns_names=1,
            dns_failures=0,
        ),
        "health check": table(
            np.arange(600) * 5.0, "10.3.1.4", "10.3.1.5", 8080, (5, 5), (360, 420), 0.003, **CLOSED
        ),
        "port check": table(
            np.arange(600) * 2.0,
            "10.3.1.6",
            "10.3.1.7",
            5432,
            (3, 1),
            (164, 60),
            0.001,
            src_flags=22,
            dst_flags=18,
        ),
        "monitoring": table(
            np.arange(1000) * 0.6, "10.3.1.8", desks[:100], 161, (4, 4), (320, 700), 0.02, 17
        ),
        "pings": table(
            np.arange(500) * 6.0, "10.3.1.9", desks[:50], 0, (3, 3), (252, 252), 2.0, 1, src_port=8
        ),
        "clock": table(np.arange(50) * 130.0, "10.3.1.10", "192.0.2.123", 123, (1, 1), (76, 76), 0.02, 17),
        "dead service": table(
            np.arange(200) * 10.0, "10.3.1.11", "10.3.1.12", 3306, (1, 1), (60, 40), src_flags=2, dst_flags=20
        ),
        "backup": table(
            [0],
            "10.3.1.13",
            "10.3.1.14",
            22,
            (4_000_000, 900_000),
            (5_900_000_000, 47_000_000),
            900.0,
            **CLOSED,
        ),
        "video call": table(
            [0], "10.3.1.15", "192.0.2.77", 3478, (300_000, 280_000), (270_000_000, 250_000_000), 1500.0, 17
        ),
    }
