"""Rebuild flowguard/protocols/internet.npz from MISP's warning lists. docs/domains.md credits their sources.

pip install pymispwarninglists==1.7.0
python -m scripts.build_internet_table
"""

import ipaddress
import json
import re
from collections import Counter
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from flowguard.protocols.internet import MAX_LABELS, RANK_SHIFT, RANKS, SUFFIX, TABLE, NameKind, name_keys

CLOUDS = ("amazon-aws", "microsoft-azure", "google-gcp", "cloudflare", "akamai", "fastly")
UMBRELLA = {"cisco_top20k": 20_000, "cisco_top10k": 10_000, "cisco_top5k": 5_000, "cisco_top1000": 1_000}

# These only sort names that the lists hold into kinds. They add none.
TUNNEL = re.compile(r"ngrok|trycloudflare|tunnel|pagekite|^localhost\.run$|\bply\.gg$|^localto\.|^loca\.lt$")
DYNAMIC_DNS = re.compile(r"\bdyn|ddns|no-?ip\.|^freedns")
# LOTS lists these for their redirects and messages. Nearly all of their traffic is no shared file.
EVERYDAY = re.compile(
    r"\b(facebook|instagram|twitter|youtube|reddit|icloud|doubleclick|xiti|adform|docusign|canva|microsoft)\."
)

# The list of public suffixes comes without the line that parts registries' from companies'.
REGISTRY_LABELS = "ac asso biz co com ed edu firm gen go gob gouv gov govt gv id info int k12 ltd me med mil"
REGISTRY_LABELS += " name ne net nhs nom or org plc police pro sch school web"
REGIONAL_REGISTRIES = "aero arpa au br ca cn it jp kr no pl ua us za"


def read_list(name: str) -> list[str]:
    path = f"pymispwarninglists/data/misp-warninglists/lists/{name}/list.json"
    file = Path(str(distribution("pymispwarninglists").locate_file(path)))
    entries = json.loads(file.read_bytes())["list"]
    return [entry.lower() for entry in entries]


def read_names(*lists: str) -> set[str]:
    return {entry.strip(".") for name in lists for entry in read_list(name) if "/" not in entry}


def is_registry(suffix: str) -> bool:
    *lower, top = suffix.split(".")
    national = len(lower) == 1 and len(top) == 2 and lower[0] in REGISTRY_LABELS.split()
    return not lower or national or top in REGIONAL_REGISTRIES.split() or suffix.endswith(".gov.uk")


def kinds_and_suffixes() -> tuple[dict[str, NameKind], set[str]]:
    public, dynamic = read_names("second-level-tlds", "tlds"), read_names("dynamic-dns")
    abused = [entry for entry in read_list("lots-project") if not EVERYDAY.search(entry)]
    registries = set(filter(is_registry, public))
    rented = (public | {entry[1:] for entry in abused if entry.startswith(".")}) - registries
    sharing = {entry for entry in abused if not entry.startswith(".")} | read_names("public-ipfs-gateways")
    tunnels = set(filter(TUNNEL.search, rented | sharing))
    members = {  # a later kind overrules an earlier
        NameKind.UNLISTED: registries,
        NameKind.HOSTING: rented,
        NameKind.SHARING: sharing,
        NameKind.SHORTENER: read_names("url-shortener"),
        NameKind.DYNAMIC_DNS: (dynamic - registries)
        | set(filter(DYNAMIC_DNS.search, public - read_names("tlds"))),
        NameKind.TUNNEL: tunnels,
        NameKind.ADDRESS_ECHO: read_names("whats-my-ip", "findip-host"),
    }
    kinds = {name: kind for kind, names in members.items() for name in names}
    return kinds, registries | rented | dynamic | tunnels


def domain_of(name: str, suffixes: set[str]) -> str:
    labels = name.split(".")
    first = next((at for at in range(1, len(labels)) if ".".join(labels[at:]) in suffixes), 1)
    return ".".join(labels[first - 1 :])


def popularity(suffixes: set[str]) -> dict[str, int]:
    """The lists of a million are in no order, so a domain needs a place in one, and 3 sites in the other."""
    sites = Counter(domain_of(name, suffixes) for name in read_names("google-chrome-crux-1million"))
    ranks = {name: RANKS[-1] for name in read_names("tranco") if sites[name] >= 3}
    listed = [(name, rank) for source, rank in UMBRELLA.items() for name in read_names(source)]
    for name, rank in listed + [(name, 10_000) for name in read_names("tranco10k")]:
        for ranked in (name, domain_of(name, suffixes)):
            ranks[ranked] = min(rank, ranks.get(ranked, rank))
    for name in ranks:  # a name is as popular as its domain
        ranks[name] = ranks.get(domain_of(name, suffixes), ranks[name])
    return ranks


def name_entries() -> np.ndarray:
    kinds, suffixes = kinds_and_suffixes()
    public = read_names("tlds")
    ranks = {name: rank for name, rank in popularity(suffixes).items() if name.rpartition(".")[2] in public}
    names = [name for name in {*kinds, *ranks} if name.count(".") < MAX_LABELS]
    facts = [
        kinds.get(name, 0) | RANKS.index(ranks.get(name, 0)) << RANK_SHIFT | SUFFIX * (name in suffixes)
        for name in names
    ]
    return np.sort(name_keys(pa.array(names)) | np.array(facts, np.uint64))


def range_bounds(version: int, shift: int, kind: type) -> np.ndarray:
    networks: list[Any] = [ipaddress.ip_network(entry) for cloud in CLOUDS for entry in read_list(cloud)]
    whole = (
        one.supernet(max(shift - one.max_prefixlen + one.prefixlen, 0))
        for one in networks
        if one.version == version
    )
    merged = ipaddress.collapse_addresses(whole)
    return np.array(
        [bound for one in merged for bound in (int(one[0]) >> shift, (int(one[-1]) >> shift) + 1)], kind
    )


if __name__ == "__main__":
    entries = name_entries()
    # IPv6 ranges are kept by their first 64 bits.
    np.savez(TABLE, names=entries, ipv4=range_bounds(4, 0, np.uint32), ipv6=range_bounds(6, 64, np.uint64))
    print(f"{len(entries):,} names, {TABLE.stat().st_size:,} bytes")
