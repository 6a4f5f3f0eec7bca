"""The flows that a model is scored on: the recordings as they are, and under three kinds of stress."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from flowguard.addresses import PRIVATE_NETWORKS, within
from flowguard.features.behaviour import describe
from flowguard.simulation import variation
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
    join,
    take,
    to_table,
)
from flowguard.simulation.site import ipv4
from flowguard.training.traffic.corpus import Labelled
from flowguard.training.traffic.examples import Examples
from flowguard.training.traffic.protocol import flow_weights

PLAIN, OVERLAID, PUBLIC, NETFLOW_V5 = (
    "as recorded",
    "over a busy background",
    "from a public address",
    "NetFlow v5 fields",
)
LOUD = (SCAN, DOS, BRUTEFORCE)
PUBLIC_ADDRESS = 0xCB007107  # 203.0.113.7
HOUR = 3600


@dataclass(frozen=True)
class Trials:
    flows: pd.DataFrame  # trial, recording and row (in the corpus), publisher, fold, format, label, weight
    examples: Examples  # one for each of the flows

    @classmethod
    def of(cls, corpus: Sequence[Labelled]) -> "Trials":
        backgrounds = {
            at: _busiest_hour(labelled) for at, labelled in enumerate(corpus) if labelled.recording.scored
        }
        changes: dict[str, Callable[[int], np.ndarray]] = {
            PLAIN: lambda at: corpus[at].rows,
            OVERLAID: lambda at: _overlaid(corpus[at].rows, _background_for(corpus, at, backgrounds)),
            PUBLIC: lambda at: _from_public(corpus[at].rows),
            NETFLOW_V5: lambda at: _as_netflow_v5(corpus[at].rows),
        }
        frames, examples = zip(
            *(
                part
                for trial, change in changes.items()
                for at in backgrounds
                for part in _judged(trial, at, corpus[at], change(at))
            ),
            strict=True,
        )
        flows = pd.concat(frames, ignore_index=True).astype(
            {"trial": "category", "publisher": "category", "format": "category"}
        )
        flows["weight"] = 0.0
        for _, trial in flows.groupby("trial", observed=True):
            flows.loc[trial.index, "weight"] = flow_weights(trial)
        return cls(flows, Examples.joined(examples))


def _judged(
    trial: str, at: int, labelled: Labelled, rows: np.ndarray
) -> Iterator[tuple[pd.DataFrame, Examples]]:
    judged = np.flatnonzero(rows["label"] != UNKNOWN)
    if len(judged):
        features, windows = describe(to_table(rows), PRIVATE_NETWORKS, judged)
        labels, recording = rows["label"][judged].astype(np.int64), labelled.recording
        columns = {"trial": trial, "recording": at, "row": judged, "label": labels}
        about = {name: getattr(recording, name) for name in ("publisher", "fold", "format")}
        yield pd.DataFrame(columns | about), Examples(features.values, windows, labels, np.ones(len(judged)))


def _as_netflow_v5(rows: np.ndarray) -> np.ndarray:
    rows = join([rows])
    variation.drop(rows, (*STATISTICS, *DNS))
    for name in ("start", "duration"):
        rows[name] = np.round(rows[name], 3)
    return rows


def _from_public(rows: np.ndarray) -> np.ndarray:
    """Every private host that opens a tenth of a scan's, flood's or guessing run's flows moves outside."""
    rows = join([rows])
    loud = np.isin(rows["label"], LOUD)
    clients, counts = np.unique(rows["src_ip"][loud], axis=0, return_counts=True)
    attackers = clients[within(clients, PRIVATE_NETWORKS) & (counts >= loud.sum() / 10)]
    for number, attacker in enumerate(attackers):
        variation.move_host(rows, attacker, ipv4(PUBLIC_ADDRESS + number))
    rows["label"][~loud] = UNKNOWN
    return rows


def _busiest_hour(labelled: Labelled) -> np.ndarray:
    rows = take(labelled.rows, (labelled.rows["label"] == BENIGN) & np.isfinite(labelled.rows["start"]))
    if not len(rows):
        return rows
    ends = np.searchsorted(rows["start"], rows["start"] + HOUR)
    first = int(np.argmax(ends - np.arange(len(rows))))
    return take(rows, np.arange(first, ends[first]))


def _background_for(corpus: Sequence[Labelled], at: int, backgrounds: dict[int, np.ndarray]) -> np.ndarray:
    """One of the three busiest hours of ordinary traffic from the fold's other publishers."""
    own = corpus[at].recording
    others = [
        rows
        for other, rows in backgrounds.items()
        if corpus[other].fold == own.fold and corpus[other].recording.publisher != own.publisher
    ]
    busiest = sorted(others, key=len, reverse=True)[:3] or [join([])]
    return busiest[at % len(busiest)]


def _overlaid(rows: np.ndarray, background: np.ndarray) -> np.ndarray:
    """The victim becomes the background's busiest server; an infected host, its busiest client.

    The flows left labelled benign are the bystanders: the background's own flows to the victim.
    """
    attack = take(rows, rows["label"] > BENIGN)
    if not len(attack):
        return attack
    rows, background = join([rows]), join([background])
    rows["label"][rows["label"] == BENIGN] = UNKNOWN
    background["label"] = UNKNOWN
    if not len(background):
        return rows
    background["start"] += np.median(attack["start"]) - np.median(background["start"])
    if attack["label"][0] in (BOTNET, TUNNEL):
        variation.move_host(
            rows, variation.commonest(attack["src_ip"]), variation.commonest(background["src_ip"])
        )
        return join([rows, background])
    same_service = background["dst_port"] == np.bincount(attack["dst_port"]).argmax()
    server = variation.commonest(background["dst_ip"][same_service if same_service.any() else slice(None)])
    victim = variation.commonest(
        np.concatenate([attack["dst_ip"], attack["src_ip"][attack["src_packets"] == 0]])
    )
    # The background's server takes the victim's address, so that the attack stays as it was recorded.
    background["label"][(background["dst_ip"] == server).all(axis=1)] = BENIGN
    variation.move_host(background, server, victim)
    return join([rows, background])
