"""The second step of grouping: hourly groups, linked across hours and verdicts into incidents."""

import numpy as np

from flowguard.classes import INDICATOR, SUSPICIOUS, attack_class
from flowguard.incidents.hourly import NOBODY, SOURCE, TARGET, HourlyGroups
from flowguard.incidents.keys import among_largest, first_rows, group, totals

QUIET = 4 * 3600  # seconds of silence that end an incident
JOINT_SOURCES, JOINT_FLOODERS = 3, 2  # sources on one service that make one incident
FIRM_FLOWS, FIRM_SHARE = 20, 0.8  # a service with this many flows, this much in agreement, keeps its verdict
WEIGHTS = {SUSPICIOUS: 0.25, INDICATOR: 0.3}  # of a vote: the class of an attack says more than these do
MAX_INCIDENTS = 10_000
TIME_BITS = 36


def link(hourly: HourlyGroups) -> tuple[np.ndarray, np.ndarray]:
    """Each hourly group's incident, numbered in order of first flow, and each incident's votes."""
    flows = hourly.votes.sum(axis=1)
    joint = _in_joint_attack(hourly)
    about = np.where(joint, TARGET, hourly.about)
    focus = np.where(joint, hourly.target_subnet, hourly.focus)
    episode = _episodes(group(hourly.timeline, about, focus), hourly)

    verdict = np.where(about == NOBODY, hourly.votes.argmax(axis=1), _settle_verdicts(hourly, episode))
    incident = group(episode, verdict)

    # Past the limit, the smallest incidents are pooled by verdict.
    leftover = ~among_largest(np.bincount(incident, flows), MAX_INCIDENTS)[incident]
    incident = group(np.where(leftover, -1 - verdict, incident), hourly.timeline * leftover)
    return incident, _sum_votes(incident, hourly.votes)


def winning_verdicts(votes: np.ndarray, names: list[str]) -> np.ndarray:
    """The verdict that each row of votes stands for."""
    return (votes * np.array([WEIGHTS.get(name, 1) for name in names])).argmax(axis=1)


def _sum_votes(groups: np.ndarray, votes: np.ndarray) -> np.ndarray:
    return np.stack([np.bincount(groups, column) for column in votes.T], axis=1).astype(np.int64)


def _episodes(keys: np.ndarray, hourly: HourlyGroups) -> np.ndarray:
    """An episode is a run of hourly groups that have the same `keys`, with no long silence between them."""
    # With the key in the high bits, one running maximum serves all keys.
    first, last = (
        keys << TIME_BITS + 1 | np.clip(seconds, 0, 1 << TIME_BITS) for seconds in (hourly.first, hourly.last)
    )
    order = np.argsort(first, kind="stable")
    breaks = first[order][1:] - np.maximum.accumulate(last[order])[:-1] > QUIET
    episode = np.empty(len(order), np.intp)
    episode[order] = np.concatenate([[0], np.cumsum(breaks)])
    return episode


def _in_joint_attack(hourly: HourlyGroups) -> np.ndarray:
    """Whether several sources were at a group's service, and its source has fewer targets than that."""
    aimed = (hourly.about == SOURCE) & (hourly.target != 0)
    at_service = _episodes(group(hourly.timeline, hourly.target, hourly.service), hourly)
    of_source = _episodes(group(hourly.timeline, hourly.focus), hourly)
    sources = _distinct(at_service, hourly.focus)
    flooding = hourly.votes @ np.array([attack_class(name).name == "dos" for name in hourly.verdicts])
    floods = totals(group(at_service, hourly.focus), flooding) >= FIRM_FLOWS
    flooders = floods * _distinct(group(at_service, floods), hourly.focus)
    is_joint = (sources >= JOINT_SOURCES) | (flooders >= JOINT_FLOODERS)
    return aimed & is_joint & (sources > _distinct(of_source, hourly.target))


def _distinct(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.bincount(groups[first_rows(group(groups, values))])[groups]


def _settle_verdicts(hourly: HourlyGroups, episode: np.ndarray) -> np.ndarray:
    """One verdict per group, by vote, since the model may give the flows of one attack several."""
    names, flows, target = hourly.verdicts, hourly.votes.sum(axis=1), hourly.target
    to_service = group(episode, target, hourly.service)
    own = _sum_votes(to_service, hourly.votes)[to_service]
    firm = (own.sum(axis=1) >= FIRM_FLOWS) & (own.max(axis=1) >= FIRM_SHARE * own.sum(axis=1))
    verdict = winning_verdicts(own, names)

    # A group that is not firm follows the rest of its pair of hosts, then the rest of its service.
    for voters in (group(episode, target), group(episode, hourly.service)):
        votes = _sum_votes(voters, np.eye(len(names))[verdict] * flows[:, None])
        verdict = np.where(firm, verdict, winning_verdicts(votes, names)[voters])
        if INDICATOR in names:  # a listed server is never outvoted by other servers on its port
            firm |= verdict == names.index(INDICATOR)

    # A merely suspicious group takes any class found for its pair of hosts, then for its episode.
    if SUSPICIOUS not in names:
        return verdict
    suspicious = verdict == names.index(SUSPICIOUS)
    for voters in (group(episode, target), episode):
        votes = _sum_votes(voters, np.eye(len(names))[verdict] * (flows * ~suspicious)[:, None])
        adopted = suspicious & (totals(voters, ~suspicious) > 0)
        verdict = np.where(adopted, votes.argmax(axis=1)[voters], verdict)
        suspicious &= ~adopted
    return verdict
