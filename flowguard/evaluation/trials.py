"""The flows that a model is scored on: the recordings as they are, and under three kinds of stress."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd

from flowguard.addresses import PRIVATE_NETWORKS, Network, within
from flowguard.evaluation.folds import RecordedFlows
from flowguard.evaluation.recall import flow_weights
from flowguard.protocols.dns import DNS_PORT
from flowguard.runtime.hashing import combine
from flowguard.simulation import blinding, variation
from flowguard.simulation.rows import (
    BENIGN,
    BOTNET,
    BRUTEFORCE,
    DNS,
    DOS,
    SCAN,
    STATISTICS,
    TUNNEL,
    UNKNOWN,
    concat_rows,
    take,
)
from flowguard.simulation.site import ipv4

PLAIN, EXCERPTS = "as recorded", "excerpts"
LOUD = (SCAN, DOS, BRUTEFORCE)
PUBLIC_ADDRESS = 0xCB007107  # 203.0.113.7
HOUR = 3600


def trials_of(
    corpus: Sequence[RecordedFlows], fold: int, home: Sequence[Network]
) -> Iterator[tuple[str, int, np.ndarray]]:
    """For each trial of each of a fold's scored recordings: its name, the recording's position, and rows."""
    busy = {
        at: _busiest_hour(one.rows)
        for at, one in enumerate(corpus)
        if one.recording.scored and one.fold == fold
    }
    changes: dict[str, Callable[[int], np.ndarray]] = {
        PLAIN: lambda at: corpus[at].rows,
        "over a busy background": lambda at: _overlaid(corpus[at].rows, _background_for(corpus, at, busy)),
        "from a public address": lambda at: _from_public(corpus[at].rows, home),
        "NetFlow v5 fields": lambda at: _as_netflow_v5(corpus[at].rows),
    }
    for trial, change in changes.items():
        for at in busy:
            rows = change(at)
            if (rows["label"] != UNKNOWN).any():
                yield trial, at, rows
    for at, one in enumerate(corpus):
        if one.recording.is_excerpt and one.fold == fold and len(one.rows):
            yield EXCERPTS, at, one.rows


def trial_flows(corpus: Sequence[RecordedFlows], fold: int, home: Sequence[Network]) -> pd.DataFrame:
    """One row for each labelled flow of `trials_of`, in the same order."""
    frames = []
    for trial, at, rows in trials_of(corpus, fold, home):
        judged, recording = np.flatnonzero(rows["label"] != UNKNOWN), corpus[at].recording
        columns = {"trial": trial, "recording": at, "row": judged, "label": rows["label"][judged].astype(int)}
        about = {"publisher": recording.publisher, "fold": fold, "format": recording.format}
        about["ordinary"] = corpus[at].is_ordinary
        columns["bystander"] = _bystander_pairs(take(rows, judged)) if recording.has_bystanders else -1
        frames.append(pd.DataFrame(columns | about))
    flows = pd.concat(frames, ignore_index=True).assign(weight=0.0)
    for _, own in flows.groupby("trial"):
        flows.loc[own.index, "weight"] = flow_weights(own)
    return flows


def _bystander_pairs(rows: np.ndarray) -> np.ndarray:
    """A number for each benign flow's client and server. DNS and attacks get -1."""
    pairs = pd.factorize(combine(*rows["src_ip"].T, *rows["dst_ip"].T))[0]
    return np.where((rows["label"] == BENIGN) & (rows["dst_port"] != DNS_PORT), pairs, -1)


def _as_netflow_v5(rows: np.ndarray) -> np.ndarray:
    rows = rows.copy()
    variation.drop(rows, (*STATISTICS, *DNS))
    blinding.lose_openings(rows)
    for name in ("start", "duration"):
        rows[name] = np.round(rows[name], 3)
    return rows


def _from_public(rows: np.ndarray, home: Sequence[Network]) -> np.ndarray:
    """Every local host that opens a tenth of a scan's, flood's or guessing run's flows moves outside."""
    rows = rows.copy()
    loud = np.isin(rows["label"], LOUD)
    clients, counts = np.unique(rows["src_ip"][loud], axis=0, return_counts=True)
    attackers = clients[within(clients, home or PRIVATE_NETWORKS) & (counts >= loud.sum() / 10)]
    for number, attacker in enumerate(attackers):
        variation.move_host(rows, attacker, ipv4(PUBLIC_ADDRESS + number))
    rows["label"][~loud] = UNKNOWN
    return rows


def _busiest_hour(rows: np.ndarray) -> np.ndarray:
    rows = take(rows, (rows["label"] == BENIGN) & np.isfinite(rows["start"]))
    if not len(rows):
        return rows
    ends = np.searchsorted(rows["start"], rows["start"] + HOUR)
    first = int(np.argmax(ends - np.arange(len(rows))))
    return take(rows, np.arange(first, ends[first]))


def _background_for(
    corpus: Sequence[RecordedFlows], at: int, backgrounds: dict[int, np.ndarray]
) -> np.ndarray:
    """One of the three busiest hours of ordinary traffic from the fold's other publishers."""
    own = corpus[at].recording.publisher
    others = [rows for other, rows in backgrounds.items() if corpus[other].recording.publisher != own]
    busiest = sorted(others, key=len, reverse=True)[:3] or [concat_rows([])]
    return busiest[at % len(busiest)]


def _overlaid(rows: np.ndarray, background: np.ndarray) -> np.ndarray:
    """The victim becomes the background's busiest server; an infected host, its busiest client.

    The flows left labelled benign are the bystanders: the background's own flows to the victim.
    """
    attack = take(rows, rows["label"] > BENIGN)
    if not len(attack):
        return attack
    rows, background = rows.copy(), background.copy()
    rows["label"][rows["label"] == BENIGN] = UNKNOWN
    background["label"] = UNKNOWN
    if not len(background):
        return rows
    background["start"] += np.median(attack["start"]) - np.median(background["start"])
    if attack["label"][0] in (BOTNET, TUNNEL):
        variation.move_host(
            rows, variation.commonest(attack["src_ip"]), variation.commonest(background["src_ip"])
        )
        return concat_rows([rows, background])
    same_service = background["dst_port"] == np.bincount(attack["dst_port"]).argmax()
    server = variation.commonest(background["dst_ip"][same_service if same_service.any() else slice(None)])
    victim = variation.commonest(
        np.concatenate([attack["dst_ip"], attack["src_ip"][attack["src_packets"] == 0]])
    )
    # The background's server takes the victim's address, so that the attack stays as it was recorded.
    background["label"][(background["dst_ip"] == server).all(axis=1)] = BENIGN
    variation.move_host(background, server, victim)
    return concat_rows([rows, background])
