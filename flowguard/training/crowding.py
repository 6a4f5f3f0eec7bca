"""Examples moved onto busier hosts, by blending their context with an ordinary example's.

Most attack recordings hold little else, and a real host does much at once. A scene can show that too, but
costs a thousand times as much.
"""

from dataclasses import replace

import numpy as np

from flowguard.features.behaviour import CATALOGUE
from flowguard.features.context import CONTEXT_PARTS, STATISTICS
from flowguard.features.services import SERVICES
from flowguard.scales import MISSING
from flowguard.simulation.rows import BENIGN
from flowguard.training.examples import Examples

_COLUMNS = {name: at for at, name in enumerate(CATALOGUE)}
_WEB = SERVICES.index("HTTP"), SERVICES.index("HTTPS")  # the services that are one port each for all hosts
_SIZES = {name: f"{name}_flows_hour" for name in ("client", "unfamiliar", "sweep", "pair")}
_SIZES |= {"server": "server_flows_minute", "twoway": "twoway_ports_minute"}
_ADDING_UP = ("count", "distinct", "total")


def crowded(examples: Examples, share: float, seed: int) -> Examples:
    """That share of them, attacks and ordinary ones alike, take on an ordinary flow's surroundings."""
    random, codes = np.random.default_rng(seed), examples.features.values
    moved = np.flatnonzero(random.random(len(examples)) < share)
    hosts = _hosts_for(examples, moved, random)
    own, other = codes[examples.rows[moved]], codes[examples.rows[hosts]]
    is_busier = _blend(own, other, "client")
    _blend(own, other, "unfamiliar")
    _blend(own, other, "sweep", np.isin(own[:, _COLUMNS["service"]], _WEB))
    for grouping in ("server", "pair", "twoway"):  # the two hosts have other business as well
        _blend(own, other, grouping, random.random(len(own)) < 0.7)

    windows = examples.windows.copy()
    windows[moved[is_busier]] = examples.windows[hosts[is_busier]]
    windows[moved, -1] = len(codes) + np.arange(len(moved))
    features = replace(examples.features, values=np.concatenate([codes, own]))
    return replace(examples, features=features, windows=windows)


def _hosts_for(examples: Examples, moved: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """For each, an ordinary example of the same service, or itself if there is none."""
    services, hosts = examples.features.values[examples.rows, _COLUMNS["service"]], moved.copy()
    for service in np.unique(services[moved]):
        places = np.flatnonzero(services[moved] == service)
        ordinary = np.flatnonzero((services == service) & (examples.labels == BENIGN))
        if len(ordinary):
            hosts[places] = random.choice(ordinary, len(places))
    return hosts


def _blend(
    own: np.ndarray, other: np.ndarray, grouping: str, allowed: np.ndarray | bool = True
) -> np.ndarray:
    """On a logarithmic scale a sum is about its larger term, and a mean is the busier side's. Says which."""
    flows = _COLUMNS[_SIZES[grouping]]
    has_both = allowed & (own[:, flows] != MISSING) & (other[:, flows] != MISSING)
    is_busier = has_both & (other[:, flows] > own[:, flows])
    for name, (of, statistic) in CONTEXT_PARTS.items():
        if of == grouping:
            at, adds_up = _COLUMNS[name], STATISTICS[statistic].kind in _ADDING_UP
            taken = has_both & (other[:, at] > own[:, at]) if adds_up else is_busier
            own[taken, at] = other[taken, at]
    return is_busier
