"""The second step of grouping: strands, linked across hours and verdicts into incidents."""

from dataclasses import fields

import numpy as np

from flowguard.classes import SUSPICIOUS
from flowguard.incidents.keys import firsts, group, ranks, totals
from flowguard.incidents.strands import NOBODY, SOURCE, TARGET, Strands

QUIET = 4 * 3600  # seconds of silence that end an incident
ACCOMPLICES = 3  # sources doing the same to one service
FIRM_FLOWS, FIRM_SHARE = 20, 0.8  # a service with this many flows, this much in agreement, keeps its verdict
SUSPICIOUS_WEIGHT = 0.25  # a named class says more than "suspicious" does
MAX_INCIDENTS = 10_000
TIME_BITS = 36


def join(parts: list[tuple[list[str], Strands]]) -> tuple[list[str], Strands]:
    """All the batches' strands, with their votes over one sorted list of verdicts."""
    names = sorted({name for own, _ in parts for name in own})
    columns = {
        field.name: np.concatenate([getattr(strands, field.name) for _, strands in parts])
        for field in fields(Strands)
        if field.name != "votes"
    }
    identity = np.eye(len(names), dtype=np.int64)
    votes = [strands.votes @ identity[[names.index(name) for name in own]] for own, strands in parts]
    return names, Strands(**columns, votes=np.concatenate(votes))


def link(strands: Strands, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each strand's incident, numbered in order of first flow, and each incident's votes."""
    flows = strands.votes.sum(axis=1)
    shared = _has_accomplices(strands)
    side = np.where(shared, TARGET, strands.side)
    focus = np.where(shared, strands.peer_subnet, strands.focus)
    episode = _episodes(group(strands.timeline, side, focus), strands)

    verdict = np.where(
        side == NOBODY, strands.votes.argmax(axis=1), _settle_verdicts(strands, names, episode)
    )
    incident = group(episode, verdict)

    heads = firsts(incident)
    places = ranks(np.zeros(len(heads), np.intp), np.bincount(incident, flows))
    leftover = (places >= MAX_INCIDENTS)[incident]
    incident = group(np.where(leftover, -1 - verdict, incident), strands.timeline * leftover)
    return incident, _sum_votes(incident, strands.votes)


def elect(votes: np.ndarray, names: list[str]) -> np.ndarray:
    """The verdict that each row of votes stands for."""
    return (votes * np.where(np.array(names) == SUSPICIOUS, SUSPICIOUS_WEIGHT, 1)).argmax(axis=1)


def _sum_votes(groups: np.ndarray, votes: np.ndarray) -> np.ndarray:
    return np.stack([np.bincount(groups, column) for column in votes.T], axis=1).astype(np.int64)


def _episodes(groups: np.ndarray, strands: Strands) -> np.ndarray:
    """The groups, cut wherever one falls quiet."""
    # With the group in the high bits, one running maximum serves all groups.
    first, last = (
        groups << TIME_BITS + 1 | np.clip(seconds, 0, 1 << TIME_BITS)
        for seconds in (strands.first, strands.last)
    )
    order = np.argsort(first, kind="stable")
    breaks = first[order][1:] - np.maximum.accumulate(last[order])[:-1] > QUIET
    episode = np.empty(len(order), np.intp)
    episode[order] = np.concatenate([[0], np.cumsum(breaks)])
    return episode


def _has_accomplices(strands: Strands) -> np.ndarray:
    """Whether several sources were at a strand's service, and its source has fewer targets than that."""
    aimed = (strands.side == SOURCE) & (strands.peer != 0)
    at_service = _episodes(group(strands.timeline, strands.peer, strands.service), strands)
    of_source = _episodes(group(strands.timeline, strands.focus), strands)
    sources = _distinct(at_service, strands.focus)
    return aimed & (sources >= ACCOMPLICES) & (sources > _distinct(of_source, strands.peer))


def _distinct(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.bincount(groups[firsts(group(groups, values))])[groups]


def _settle_verdicts(strands: Strands, names: list[str], episode: np.ndarray) -> np.ndarray:
    """One verdict per strand, after the model's wavering within an attack has been voted down."""
    flows, peer = strands.votes.sum(axis=1), strands.peer
    thread = group(episode, peer, strands.service)
    own = _sum_votes(thread, strands.votes)[thread]
    firm = (own.sum(axis=1) >= FIRM_FLOWS) & (own.max(axis=1) >= FIRM_SHARE * own.sum(axis=1))
    verdict = elect(own, names)

    # A strand that is not firm follows the rest of its pair of hosts, then the rest of its service.
    for peers in (group(episode, peer), group(episode, strands.service)):
        votes = _sum_votes(peers, np.eye(len(names))[verdict] * flows[:, None])
        verdict = np.where(firm, verdict, elect(votes, names)[peers])

    if SUSPICIOUS not in names:
        return verdict
    unnamed = verdict == names.index(SUSPICIOUS)
    for peers in (group(episode, peer), episode):
        votes = _sum_votes(peers, np.eye(len(names))[verdict] * (flows * ~unnamed)[:, None])
        adopted = unnamed & (totals(peers, ~unnamed) > 0)
        verdict = np.where(adopted, votes.argmax(axis=1)[peers], verdict)
        unnamed &= ~adopted
    return verdict
