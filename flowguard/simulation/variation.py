"""Changes that leave a flow's class as it was: other hosts, ports, speeds, sizes and input formats."""

import numpy as np

from flowguard.addresses import PRIVATE_NETWORKS, is_ipv4, within
from flowguard.features.openings import PLACES
from flowguard.protocols.ip import ACK, ICMP, ICMPV6, PSH, RST, SYN, TCP
from flowguard.simulation import blinding
from flowguard.simulation.rows import (
    BENIGN,
    BOTNET,
    BRUTEFORCE,
    DNS,
    FLAGS,
    LATERAL,
    SCAN,
    STATISTICS,
    TUNNEL,
    UNKNOWN,
    take,
)
from flowguard.simulation.site import Site

ENDS = ("src_ip", "dst_ip")
SIDES = ("src", "dst")
_TECHNIQUES = [
    place
    for name, place in PLACES.items()
    if name.startswith(("rpc_", "smb_admin", "smb_program", "smb_odd", "http_winrm"))
    and name != "rpc_activated"
]
LONG_QUESTION = 140  # bytes in a DNS packet


def excerpt(site: Site, rows: np.ndarray, anchor: int, most: int) -> np.ndarray:
    """The flows around one flow of a time-ordered recording, moved onto the site's clock."""
    starts = rows["start"]
    if np.isnan(starts[anchor]):
        return take(rows, np.arange(max(anchor - most // 2, 0), min(anchor + most // 2, len(rows))))
    reach = site.length / 2 if site.chance(0.4) else 3600
    first, last = np.searchsorted(starts, (starts[anchor] - reach, starts[anchor] + reach))
    first = max(first, min(anchor - most // 2, last - most))
    rows = take(rows, np.arange(first, min(last, first + most)))
    rows["start"] = site.placed(rows["start"])
    return rows


def vary(site: Site, rows: np.ndarray) -> np.ndarray:
    """Slow a recording down or speed it up, thin it, and change the size of what it carries."""
    if site.chance(0.5):
        # A slow scan is still a scan, but a slow flood or injection run looks like polling.
        patient = np.isin(rows["label"].max(), (SCAN, BRUTEFORCE, TUNNEL)) and site.chance(0.3)
        stretch = site.wide(0.4, 30 if patient else 2.5)
        rows["start"] = site.placed(rows["start"] * stretch)
        for name in ("duration", *(name for name in STATISTICS if "_gap_" in name)):
            rows[name] *= min(stretch, 3)
    if site.chance(0.2) and len(rows) > 60:
        rows = take(rows, site.rng.random(len(rows)) < site.wide(max(40 / len(rows), 0.2), 1))
    for side in SIDES:
        if site.chance(0.6):
            _resize(rows, side, site.around(1, 0.3, 1)[0])
    return rows


def relocate(site: Site, rows: np.ndarray) -> None:
    """Give a recorded attack's main client and server places in this site, and at times another port."""
    attack = take(rows, rows["label"] > BENIGN)
    if not len(attack):
        return
    infected = attack["label"][0] in (BOTNET, TUNNEL)
    places = site.client(0.95 if infected else 0.6), site.server(0.25 if infected else 0.8)
    for end, place in zip(ENDS, places, strict=True):
        host = commonest(attack[end])
        if (attack[end] == host).all(axis=1).mean() > 0.3 and not (places[0] == places[1]).all():
            move_host(rows, host, place)
    port = np.bincount(attack["dst_port"]).argmax()
    if site.chance(0.25) and attack["label"][0] not in (SCAN, TUNNEL) and port != 53:
        moved = (rows["dst_port"] == port) & (rows["label"] > BENIGN)
        rows["dst_port"][moved] = site.port((80, 443, 8080), 0.6) if port in (80, 443) else site.odd_port()


def commonest(hosts: np.ndarray) -> np.ndarray:
    _, first, counts = np.unique(hosts[:, 0] ^ hosts[:, 1], return_index=True, return_counts=True)
    return hosts[first[counts.argmax()]].copy()


def move_host(rows: np.ndarray, host: np.ndarray, place: np.ndarray) -> None:
    """Give a host another IPv4 address. An IPv6 host stays, as its packets have another size."""
    if is_ipv4(host[None])[0]:
        for end in ENDS:
            rows[end][(rows[end] == host).all(axis=1)] = place


def to_ipv6(rows: np.ndarray) -> None:
    """Each /24 becomes a /64, private or public as it was. Multicast flows stay."""
    moved = is_ipv4(rows["dst_ip"]) & (rows["dst_ip"][:, 1] & 0xFFFFFFFF < 0xE0000000)
    for end, side in zip(ENDS, SIDES, strict=True):
        old = rows[end][moved]
        prefix = np.where(within(old, PRIVATE_NETWORKS), np.uint64(0xFD00 << 48), np.uint64(0x20010DB8 << 32))
        rows[end][moved] = np.stack([prefix | old[:, 1] >> 8 & 0xFFFFFF, old[:, 1] & 0xFF], axis=1)
        rows[f"{side}_bytes"] += 20 * moved * np.nan_to_num(rows[f"{side}_packets"])
        for name in (f"{side}_size_min", f"{side}_size_max"):
            rows[name] += 20 * moved
    rows["protocol"][moved & (rows["protocol"] == ICMP)] = ICMPV6


def drop(rows: np.ndarray, names: tuple[str, ...]) -> None:
    for name in names:
        rows[name] = np.nan


def as_some_format(site: Site, rows: np.ndarray) -> np.ndarray:
    """Lose what some sensor or export would lose, for benign and attack flows alike."""
    if site.chance(0.1):
        rows = _one_sided(site, rows)
    if site.chance(0.15):
        _lose_handshakes(site, rows)
    if site.chance(0.05):  # a snap length of 96 or 68 bytes cuts DNS names short
        rows["hostname"] = rows["hostname"].astype(site.pick(("S41", "S41", "S13")))
    if site.chance(0.03):
        rows = _sampled(site, rows)
    elif site.chance(0.75 if rows["by_content"].any() else 0.55):
        return blinding.as_some_capture(site, rows)
    if site.chance(0.9):
        drop(rows, STATISTICS)
    if site.chance(0.65) or np.isnan(rows["dns_queries"]).all():
        drop(rows, DNS)
        blinding.lose_openings(rows)
    else:
        blinding.as_logs(site, rows)
    if site.chance(0.25):
        drop(rows, FLAGS)
    elif site.chance(0.1):
        known = ~np.isnan(rows["src_flags"] + rows["dst_flags"])
        rows["src_flags"][known] = rows["src_flags"][known].astype(int) | rows["dst_flags"][known].astype(int)
        drop(rows, ("dst_flags",))
    if site.chance(0.04):
        drop(rows, ("src_packets", "dst_packets"))
    if site.chance(0.6):
        tick = site.pick((1,) * 8 + (0.001,) * 3 + (60,))  # cloud flow logs count by the minute
        # Exports list flows as they end, so flows whose starts round to one tick come in that order.
        rows = take(rows, np.argsort(rows["start"] + np.nan_to_num(rows["duration"]), kind="stable"))
        rows["start"] = np.floor(rows["start"] / tick) * tick
        ticks = np.where(rows["protocol"] == TCP, site.pick((tick, 0.001)), tick)
        rows["duration"] = np.rint(rows["duration"] / ticks) * ticks
    if site.chance(0.06):
        drop(rows, site.pick((("start",), ("start", "duration"))))
    return rows


def unlabel_hidden(rows: np.ndarray) -> None:
    """Unlabel short malicious DNS flows whose names the format lost: they look like ordinary retries."""
    nameless = (
        (rows["dst_port"] == 53) & ~(rows["dns_queries"] > 0) & np.isin(rows["label"], (BOTNET, TUNNEL))
    )
    short = ~(rows["src_bytes"] > LONG_QUESTION * rows["src_packets"]) & ~(rows["src_packets"] > 10)
    rows["label"][nameless & short] = UNKNOWN


def unlabel_preludes(rows: np.ndarray) -> None:
    """Lateral movement opens with logons like anyone's. Unlabel those, where other flows show the attack."""
    findings = rows["opening"][:, _TECHNIQUES]
    lateral, telling = rows["label"] == LATERAL, (findings == 1).any(axis=1)
    if (lateral & telling).any():
        rows["label"][lateral & ~telling] = UNKNOWN


def _one_sided(site: Site, rows: np.ndarray) -> np.ndarray:
    """A sensor that sees no replies, or only what enters or leaves the network."""
    if site.chance(0.35):
        lost = {"src": np.zeros(len(rows), bool), "dst": np.ones(len(rows), bool)}
    else:
        inside = within(rows["src_ip"], PRIVATE_NETWORKS) ^ site.chance(0.3)
        lost = {"src": inside, "dst": ~inside}
    for side in SIDES:
        for name in (f"{side}_packets", f"{side}_bytes", f"{side}_flags"):
            rows[name][lost[side]] *= 0
    blinding.lose_sides(rows, lost)
    rows["dns_failures"][lost["dst"]] *= 0
    rows["dns_queries"][lost["src"]] = np.nan
    return take(rows, rows["src_bytes"] + rows["dst_bytes"] != 0)


def _lose_handshakes(site: Site, rows: np.ndarray) -> None:
    """A busy sensor misses how a few connections begin, or logs a late reset as a flow of its own."""
    lost = (rows["protocol"] == TCP) & (site.rng.random(len(rows)) < site.wide(0.003, 0.15))
    lost &= (rows["dst_packets"] > 1) & (rows["src_flags"] + rows["dst_flags"] > 0)
    ending = site.pick((0, RST))
    for side in SIDES:
        rows[f"{side}_flags"][lost] = rows[f"{side}_flags"][lost].astype(int) & ~SYN | ending


def _sampled(site: Site, rows: np.ndarray) -> np.ndarray:
    """A router that looks at one packet in many, which leaves most flows one packet in one direction."""
    rate = site.wide(4, 300)
    scale = site.pick((1, round(rate)))
    for side in SIDES:
        packets = np.nan_to_num(rows[f"{side}_packets"])
        seen = site.rng.binomial(packets.astype(np.int64), 1 / rate)
        rows[f"{side}_bytes"] *= scale * seen / np.maximum(packets, 1)
        rows[f"{side}_packets"] = scale * seen
        flags = np.nan_to_num(rows[f"{side}_flags"]).astype(int)
        rows[f"{side}_flags"] = (seen > 0) * np.where(packets > 2 * seen, flags & (ACK | PSH), flags)
    drop(rows, (*STATISTICS, *DNS))
    rows["duration"] *= rows["src_packets"] + rows["dst_packets"] > scale
    return take(rows, rows["src_packets"] + rows["dst_packets"] > 0)


def _resize(rows: np.ndarray, side: str, factor: float) -> None:
    header = np.where(rows["protocol"] == TCP, 56, 28)
    packets = rows[f"{side}_packets"]
    payload = np.nan_to_num(rows[f"{side}_bytes"] - header * packets)
    resized = (payload > 8 * packets) & (payload < 1000 * packets) & ~(rows["dns_queries"] > 0)
    rows[f"{side}_bytes"] += resized * np.rint(payload * (factor - 1))
    largest = rows[f"{side}_size_max"]
    largest += resized * (largest < 1300) * (largest - header) * (factor - 1)
    rows[f"{side}_size_std"] *= np.where(resized, factor, 1)
