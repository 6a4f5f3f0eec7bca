"""A scene: one made-up recording, of real and simulated activities on one site."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from flowguard.addresses import PRIVATE_NETWORKS, Network, is_ipv4, within
from flowguard.simulation import (
    break_ins,
    everyday,
    floods,
    implants,
    infections,
    machines,
    people,
    scans,
    slow_callers,
    software,
    tunnels,
    variation,
    windows,
)
from flowguard.simulation.rows import (
    BENIGN,
    BOTNET,
    EXPLOIT,
    LATERAL,
    TUNNEL,
    UNKNOWN,
    WEB,
    concat_rows,
    take,
)
from flowguard.simulation.site import Site

Activity = Callable[[Site], np.ndarray]

ORDINARY: Mapping[Activity, float] = {
    **people.ACTIVITIES,
    **machines.ACTIVITIES,
    **software.ACTIVITIES,
    **windows.ORDINARY,
    **slow_callers.ORDINARY,
}
CLASSED: Mapping[Activity, tuple[int, float]] = {
    **scans.ACTIVITIES,
    **floods.ACTIVITIES,
    **break_ins.ACTIVITIES,
    **implants.ACTIVITIES,
    **infections.ACTIVITIES,
    **windows.ACTIVITIES,
    **tunnels.ACTIVITIES,
    **slow_callers.ACTIVITIES,
}
ATTACKS = {activity: weight for activity, (_, weight) in CLASSED.items()}
BRIEF_ORDINARY: Mapping[Activity, float] = {
    **software.ACTIVITIES,
    **windows.ORDINARY,
    **slow_callers.ORDINARY,
    software.reputation_lookups: 0.1,
    software.reverse_lookups: 0.2,
    software.sender_checks: 0.1,
    software.name_server: 0,
}
BRIEF_ATTACKS: Mapping[Activity, float] = {
    activity: ATTACKS[activity]
    for activity in (
        *(*infections.ACTIVITIES, *windows.ACTIVITIES, tunnels.reverse_proxy, tunnels.wrapped_in_http),
        *(tunnels.one_flow_tunnel, tunnels.ping_tunnel, slow_callers.slow_beacon),
        *(break_ins.single_attempt, break_ins.guesses_in_one_connection, break_ins.exploit_and_shell),
        *(break_ins.netlogon_bypass, scans.neighbour_sweep, scans.stack_probing),
    )
}
TOLD_BY_CONTENT = (BOTNET, LATERAL, WEB, EXPLOIT)  # where a recording has few flows of them
EXCERPT_FLOWS = 3000


@dataclass(frozen=True)
class SceneSources:
    """What scenes are made from. Real recordings are in time order, each with how often to draw it."""

    ordinary: Sequence[tuple[np.ndarray, float]] = field(default_factory=list)
    attacks: Sequence[tuple[np.ndarray, float]] = field(default_factory=list)
    simulated: tuple[int, ...] = ()  # the classes to simulate, if not all
    brief: bool = False  # a few flows that stand or fall by their openings, and so are cheap to make
    home: Sequence[Network] = PRIVATE_NETWORKS  # must hold these, where the simulated hosts are


def scene(site: Site, sources: SceneSources) -> np.ndarray:
    """Ordinary activity is alone in a scene as often as an attack is, so a quiet network is no clue."""
    parts = [_brief_activity(site)] if sources.brief else _activities(site, sources)
    for number, part in enumerate(parts):
        part["part"] = number
    rows = concat_rows(parts)
    if site.chance(0.05):
        variation.to_ipv6(rows)
    rows = variation.as_some_format(site, rows)
    variation.unlabel_hidden(rows)
    return rows


def _brief_activity(site: Site) -> np.ndarray:
    if site.chance(0.55):
        return _performed(site, _draw(site, BRIEF_ATTACKS))
    rows = _draw(site, BRIEF_ORDINARY)(site)
    rows["by_content"] = True  # so that it keeps its opening as often as an attack does
    return everyday.give_openings(site, rows)


def _activities(site: Site, sources: SceneSources) -> list[np.ndarray]:
    parts = []
    alone = site.chance(0.35)
    attacked = site.chance(0.5)
    if sources.ordinary and not (alone and attacked and sources.attacks):
        parts.append(_recorded_ordinary(site, sources, alone))
    if attacked and sources.attacks:
        parts.append(_recorded_attack(site, sources, alone))
    elif attacked:
        parts += [
            _simulated_attack(site, sources.simulated) for _ in range(1 if alone else site.pick((1, 1, 2)))
        ]
    if attacked and not alone and (parts[-1]["label"] > BENIGN).any() and site.chance(0.45):
        parts.append(_bystanders(site, parts[-1]))
    extra = int(not parts) if alone else site.pick((0, 0, 1, 2) if sources.ordinary else (1, 2, 3, 4, 5))
    parts += [everyday.give_openings(site, _draw(site, ORDINARY)(site)) for _ in range(extra)]
    return parts


def _draw(site: Site, weights: Mapping[Activity, float]) -> Activity:
    return list(weights)[site.weighted(list(weights.values()))]


def _bystanders(site: Site, attack: np.ndarray) -> np.ndarray:
    """The attacked service's own users, at the same time, or the infected host's own browsing."""
    one = site.among(take(attack, attack["label"] > BENIGN), 1)
    if one["label"] in (BOTNET, TUNNEL):
        site.desktops = one["src_ip"]
        rows = site.pick((people.browsing, people.browsing, *software.ACTIVITIES))(site)
    else:
        port = site.pick((80, 443, 53)) if site.chance(0.3) else int(one["dst_port"][0])
        rows = people.visitors(site, one["dst_ip"], port)
    rows["start"] += one["start"] - site.among(rows["start"], 1)
    return everyday.give_openings(site, rows)


def _simulated_attack(site: Site, classes: tuple[int, ...]) -> np.ndarray:
    wanted = {activity: weight for activity, (label, weight) in CLASSED.items() if label in classes}
    return _performed(site, _draw(site, wanted or ATTACKS))


def _performed(site: Site, activity: Activity) -> np.ndarray:
    rows = activity(site)
    rows["label"][rows["label"] != UNKNOWN] = CLASSED[activity][0]
    return everyday.give_openings(site, rows)


def _excerpt(site: Site, recordings: Sequence[tuple[np.ndarray, float]], attack: bool) -> np.ndarray:
    rows, _ = recordings[site.weighted([weight for _, weight in recordings])]
    anchors = np.flatnonzero(rows["label"] > BENIGN if attack else rows["label"] == BENIGN)
    return variation.vary(site, variation.excerpt(site, rows, site.among(anchors, 1)[0], EXCERPT_FLOWS))


def _recorded_ordinary(site: Site, sources: SceneSources, alone: bool) -> np.ndarray:
    rows = _excerpt(site, sources.ordinary, attack=False)
    if alone and site.chance(0.4):  # as a capture filter would leave it
        server = site.among(rows["dst_ip"], 1)
        rows = take(rows, (rows["dst_ip"] == server).all(axis=1))
    # The site takes over the recording's hosts, so that attacks involve hosts with a life of their own.
    for role, end in (("desktops", "src_ip"), ("servers", "dst_ip")):
        hosts = rows[end][within(rows[end], sources.home) & is_ipv4(rows[end])]
        if len(hosts):
            setattr(site, role, site.among(hosts, 4))
    return rows


def _recorded_attack(site: Site, sources: SceneSources, alone: bool) -> np.ndarray:
    rows = _excerpt(site, sources.attacks, attack=True)
    variation.unlabel_preludes(rows)
    attack = rows["label"] > BENIGN
    rows["by_content"] = attack & (attack.sum() < 25) & np.isin(rows["label"], TOLD_BY_CONTENT)
    if site.chance(0.3):
        rows = take(rows, attack)
    if site.chance(0.5 if alone else 0.85):
        variation.relocate(site, rows)
    return rows
