"""Zeek's logs of a small office, with a port scan now and then."""

import random

START = 1_700_002_800  # on the hour
CONN_FIELDS = """ts uid id.orig_h id.orig_p id.resp_h id.resp_p proto service duration orig_bytes resp_bytes
    conn_state history orig_pkts orig_ip_bytes resp_pkts resp_ip_bytes"""
HTTP_FIELDS = "ts uid id.orig_h id.orig_p id.resp_h id.resp_p trans_depth method host uri status_code"


def header(name="conn", fields=CONN_FIELDS):
    return f"#separator \\x09\n#unset_field\t-\n#path\t{name}\n".encode() + row("#fields", *fields.split())


def row(*cells):
    return (
        "\t".join(f"{cell:.6f}" if isinstance(cell, float) else str(cell) for cell in cells).encode() + b"\n"
    )


def visit(second, port, client="10.0.0.5", server="198.51.100.7", duration=0.4):
    ends = (client, port, server, 80, "tcp", "http")
    return row(
        START + float(second), f"C{port}", *ends, duration, 400, 9000, "SF", "ShADadFf", 7, 772, 9, 9476
    )


def request(second, port, host="news.example.org"):
    return row(
        START + float(second), f"C{port}", "10.0.0.5", port, "198.51.100.7", 80, 1, "GET", host, "/", 200
    )


def port_scan(second, ports=range(1, 121), source="10.0.0.66"):
    return [
        row(START + second + port / 50, f"S{second}x{port}", source, 44000, "10.0.0.9", port, "tcp", "-")[:-1]
        + row("", 0.0001, 0, 0, "REJ", "Sr", 1, 44, 1, 40)
        for port in ports
    ]


def office(seed, hours):
    """Lines in order of time."""
    chance = random.Random(seed)
    lines = [
        visit(chance.uniform(0, 3600 * hours), 50_000 + at, f"10.0.0.{chance.randrange(2, 6)}")
        for at in range(20 * hours)
    ]
    for hour in chance.sample(range(hours), 3):
        lines += port_scan(
            3600 * hour + chance.choice([900, 3599]), source=f"10.0.0.{chance.choice([66, 67])}"
        )
    return sorted(lines)
