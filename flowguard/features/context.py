"""Host context: what a flow's client, server and service did in the time around it."""

from bisect import bisect_left, bisect_right
from functools import cached_property, reduce

import numpy as np

from flowguard.addresses import halves
from flowguard.features import sliding
from flowguard.features.sliding import likeness, previous
from flowguard.features.techniques import TECHNIQUES, Techniques
from flowguard.features.windows import Timeline
from flowguard.flows import MICROSECONDS
from flowguard.protocols.registry import PROTOCOLS
from flowguard.runtime.numbering import dense_ids, joint_ids
from flowguard.runtime.parallel import in_threads
from flowguard.scales import COUNT, RATIO, SHARE, Feature, Grouping, Statistic

# Seconds before and after the flow. With a window's reach, the longest stays inside an hour.
SPANS = {"burst": 2, "minute": 60, "hour": 2700}
SPAN_PHRASES = {"burst": "within 4 s", "minute": "within 2 min", "hour": "within 90 min"}
WORTH_KEEPING = 0.7  # of a grouping's flows: if a short span reaches more, the rest are not taken out

STATISTICS = {
    "flows": Statistic(COUNT, "{:,.0f} flows", "count"),
    "extent": Statistic(COUNT, "{:,.0f} s of activity", "extent"),
    "clients": Statistic(COUNT, "{:,.0f} clients", "distinct"),
    "servers": Statistic(COUNT, "{:,.0f} servers", "distinct"),
    "subnets": Statistic(COUNT, "{:,.0f} subnets", "distinct"),
    "ports": Statistic(COUNT, "{:,.0f} ports", "distinct"),
    "src_ports": Statistic(COUNT, "{:,.0f} source ports", "distinct"),
    "sizes": Statistic(COUNT, "{:,.0f} different request sizes", "distinct"),
    "unanswered": Statistic(SHARE, "{:.0%} unanswered", "mean"),
    "unasked": Statistic(SHARE, "{:.0%} replies to no request", "mean"),
    "empty": Statistic(SHARE, "{:.0%} refused, unanswered or empty", "mean"),
    "sent": Statistic(COUNT, "typically {:,.0f} bytes sent", "typical"),
    "received": Statistic(COUNT, "typically {:,.0f} bytes received", "typical"),
    "duration": Statistic(COUNT, "flows typically lasting {:,.0f} ms", "typical"),
    "gap": Statistic(COUNT, "a new flow every {:,.0f} ms", "typical", lag=1),
    "steadiness": Statistic(SHARE, "gaps {:.0%} alike", "mean", lag=2),
    "punctual": Statistic(SHARE, "{:.0%} of flows on a fixed beat", "mean", lag=2),
    "repeats": Statistic(SHARE, "{:.0%} of requests the same size as the last", "mean", lag=1),
    "sent_change": Statistic(COUNT, "request sizes changing by {:.0f}%", "typical", lag=1),
    "received_change": Statistic(COUNT, "reply sizes changing by {:.0f}%", "typical", lag=1),
    "neighbours": Statistic(SHARE, "{:.0%} to another host in the last one's subnet", "mean", lag=1),
    "overlap": Statistic(SHARE, "{:.0%} opened before the last one closed", "mean", lag=1),
    "busy": Statistic(SHARE, "connections open {:.0%} of the time", "mean", lag=1),
    "burstiness": Statistic(RATIO, "gaps changing by a factor of e^{:.1f}", "mean", lag=2),
    **{name: Statistic(COUNT, f"{{:,.0f}} {phrase}", "total") for name, phrase in TECHNIQUES.items()},
    **{name: statistic for protocol in PROTOCOLS for name, statistic in protocol.statistics.items()},
}

CHANNEL = Grouping(
    "channel",
    "from this client to this server's port",
    by=("pairs", "ports"),
    spans={
        "burst": "flows",
        "minute": "flows gap steadiness sent_change received_change overlap refusals",
        "hour": "flows extent sizes empty sent received duration gap steadiness punctual burstiness "
        "repeats sent_change received_change overlap busy injections refusals",
    },
)
_HOST_GROUPINGS = (
    Grouping(
        "client",
        "from this client",
        by=("clients",),
        spans={
            "minute": "flows servers ports empty",
            "hour": "flows servers ports unanswered unasked empty "
            "programs echoes rented strangers forged odd_posts",
        },
    ),
    Grouping(
        "server",
        "to this server",
        by=("servers",),
        spans={"burst": "flows", "minute": "flows clients ports empty", "hour": "clients unanswered"},
    ),
    Grouping(
        "pair",
        "from this client to this server",
        by=("pairs",),
        spans={
            "burst": "ports",
            "minute": "flows ports empty tools",
            "hour": "flows ports src_ports unanswered empty",
        },
    ),
    Grouping(
        "twoway",
        "between these two hosts",
        by=("two_way_pairs",),
        spans={"minute": "clients ports executions admin_shares programs"},
    ),
    Grouping(
        "service",
        "to this server's port",
        by=("servers", "ports"),
        spans={"burst": "flows", "minute": "flows clients empty sent_change", "hour": "flows clients empty"},
    ),
    Grouping(
        "sweep",
        "from this client to this port",
        by=("clients", "ports"),
        spans={
            "burst": "servers",
            "minute": "flows servers empty",
            "hour": "flows servers subnets neighbours unanswered unasked empty sent_change received refusals",
        },
    ),
    CHANNEL,
)
# On a camera or a games console every server is little known. On an infected desktop one or a few are.
UNFAMILIAR = Grouping(
    "unfamiliar",
    "from this client to little-known outside servers",
    by=("clients",),
    spans={"hour": "flows servers ports empty"},
)
# Each grouping, and the kind of flow that alone takes part in it, if any: a protocol's, or the unfamiliar.
_GROUPINGS = [
    *((grouping, None) for grouping in _HOST_GROUPINGS),
    *((grouping, protocol.name) for protocol in PROTOCOLS for grouping in protocol.groupings),
    (UNFAMILIAR, UNFAMILIAR.name),
]

CONTEXT_FEATURES = tuple(
    Feature(
        f"{grouping.name}_{name}_{span}",
        STATISTICS[name].scale,
        f"{STATISTICS[name].phrase} {grouping.phrase} {SPAN_PHRASES[span]}",
    )
    for grouping, _ in _GROUPINGS
    for span, names in grouping.spans.items()
    for name in names.split()
)
CONTEXT_PARTS = {  # each one's grouping and statistic
    f"{grouping.name}_{name}_{span}": (grouping.name, name)
    for grouping, _ in _GROUPINGS
    for span, names in grouping.spans.items()
    for name in names.split()
}
_PLACES = {feature.name: place for place, feature in enumerate(CONTEXT_FEATURES)}


def write_context(
    techniques: Techniques, timeline: Timeline, held: np.ndarray, codes: np.ndarray, offset: int, threads: int
) -> None:
    """Fill in CONTEXT_FEATURES from column `offset` on. `codes` has a row for each of the `held` flows."""
    keys, places = _Keys(techniques, timeline), np.full(len(timeline.starts), -1, np.int32)
    places[held] = np.arange(len(held))
    times = timeline.starts[timeline.rows[places[timeline.rows] >= 0]]
    if not len(times):
        return
    period = int(times[0]), int(times[-1])

    def write(grouping: Grouping, kind: str | None) -> None:
        reaches = {span: SPANS[span] * MICROSECONDS for span in grouping.spans}
        group = _Group.of(keys, grouping.by, keys.rows(kind, period, max(reaches.values())))
        for span, statistics in grouping.spans.items() if len(group.rows) else ():
            names = statistics.split()
            rows, block = group.near(period, reaches[span]).codes(names, reaches[span], places)
            sliding.write_columns(block, rows, codes, offset + _PLACES[f"{grouping.name}_{names[0]}_{span}"])
            del rows, block

    list(in_threads(lambda one: write(*one), _GROUPINGS, threads, depth=len(_GROUPINGS)))


class _Keys:
    """What flows are grouped and told apart by, as dense ids."""

    def __init__(self, techniques: Techniques, timeline: Timeline) -> None:
        values = techniques.values
        self.techniques, self.values, self.timeline = techniques, values, timeline
        self.clients, self.servers = timeline.clients, timeline.servers
        # Exports disagree on where an ICMP type goes, so flows without ports differ by protocol alone.
        self.ports = dense_ids(values.protocol.astype(np.int32) << 16 | values.dst_port * values.has_ports)
        self.pairs = joint_ids(self.clients, self.servers)
        high, low = halves(values.flows["dst_ip"]).T
        self.subnets = dense_ids(np.where(values.ipv4, low >> 8, high))  # a /24, or an IPv6 /64

    def rows(self, kind: str | None, period: tuple[int, int], reach: int) -> np.ndarray:
        """The rows within the period's reach that have context, in time order: all, or those of one kind."""
        timeline = self.timeline
        time = timeline.starts.__getitem__
        first = bisect_left(timeline.rows, period[0] - reach, key=time)
        rows = timeline.rows[first : bisect_right(timeline.rows, period[1] + reach, key=time)]
        if kind is None:
            return rows
        if kind == UNFAMILIAR.name:
            shown = self.techniques.unfamiliar
        else:
            shown = np.zeros(len(self.clients), bool)
            shown[self.values.measured[kind][0]] = True
        return rows.compress(shown.take(rows))

    def ids(self, name: str, rows: np.ndarray) -> np.ndarray:
        match name:
            case "clients" | "servers" | "ports" | "pairs" | "subnets":
                return getattr(self, name).take(rows)
            case "two_way_pairs":
                ends = self.clients.take(rows), self.servers.take(rows)
                return joint_ids(np.minimum(*ends), np.maximum(*ends))
            case "src_ports":
                return (self.values.src_port * self.values.has_ports).take(rows).astype(np.int32)
            case "sizes":
                return dense_ids(self.values.bytes["src"].take(rows).view(np.int32))
        return dense_ids(self.values.measure(name, elsewhere=0).take(rows))


class _Group:
    """Flows sorted by one grouping, and then by time. `take` is a third faster than indexing."""

    def __init__(self, keys: _Keys, rows: np.ndarray, ids: np.ndarray, starts: np.ndarray) -> None:
        self.keys, self.values = keys, keys.values
        self.rows, self.ids, self.starts = rows, ids, starts

    @classmethod
    def of(cls, keys: _Keys, by: tuple[str, ...], rows: np.ndarray) -> "_Group":
        """`rows` are in time order."""
        ids = reduce(joint_ids, (keys.ids(name, rows) for name in by))
        order = sliding.by_group(ids)
        rows = rows.take(order)
        return cls(keys, rows, ids.take(order), keys.timeline.starts.take(rows))

    def near(self, period: tuple[int, int], reach: int) -> "_Group":
        """Without the flows that are out of the period's reach, if they are enough to repay the copy."""
        kept = np.flatnonzero((self.starts >= period[0] - reach) & (self.starts <= period[1] + reach))
        if len(kept) > WORTH_KEEPING * len(self.rows):
            return self
        return _Group(self.keys, self.rows.take(kept), self.ids.take(kept), self.starts.take(kept))

    def codes(self, names: list[str], reach: int, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The places of the flows that have one, and their codes of these statistics: [names, places]."""
        own = places.take(self.rows)
        first, last = sliding.spans(self.ids, self.starts, np.flatnonzero(own >= 0), reach)
        own, codes = own.compress(own >= 0), np.empty((len(names), len(first)), np.uint8)
        for at, name in enumerate(names):
            codes[at] = self._statistic(name, first, last)
        return own, codes

    def _statistic(self, name: str, first: np.ndarray, last: np.ndarray) -> np.ndarray:
        statistic = STATISTICS[name]
        match statistic.kind:
            case "count":
                values = last - first
            case "extent":
                values = (self.starts[last - 1] - self.starts[first]) / MICROSECONDS
            case "distinct":
                ids = self.keys.ids(name, self.rows)
                values = sliding.distinct(ids, first, last, int(ids.max(initial=0)) + 1)
            case "total":
                shown = self.keys.techniques.shown(name)
                if not shown.any():
                    return np.zeros(len(first), np.uint8)
                running = np.zeros(len(self.rows) + 1, np.int32)
                np.cumsum(shown.take(self.rows), dtype=np.int32, out=running[1:])
                values = running.take(last) - running.take(first)
            case "mean":
                values = sliding.mean(
                    self._each(name).astype(np.float32, copy=False), first, last, statistic.lag
                )
            case _:
                values = np.expm1(sliding.mean(np.log1p(self._each(name)), first, last, statistic.lag))
        return statistic.scale.encode(values)

    def _each(self, name: str) -> np.ndarray:
        """The value that each flow gives to a mean. The means skip those that look past their span."""
        values, rows = self.values, self.rows
        match name:
            case "unanswered" | "unasked":
                return values.silent["dst" if name == "unanswered" else "src"].take(rows)
            case "empty":
                return values.empty.take(rows)
            case "sent" | "received":
                return values.bytes["src" if name == "sent" else "dst"].take(rows)
            case "duration":
                return values.milliseconds.take(rows)
            case "gap":
                return self.gaps
            case "steadiness":
                return likeness(self.gaps)
            case "punctual":
                return likeness(self.gaps) > 0.9
            case "burstiness":
                return -np.log(likeness(self.gaps))
            case "repeats":
                return self._each("sent") == previous(self._each("sent"))
            case "sent_change" | "received_change":
                return 100 * (1 - likeness(self._each(name.removesuffix("_change"))))
            case "neighbours":
                servers, subnets = self.keys.servers.take(rows), self.keys.subnets.take(rows)
                return (servers != previous(servers)) & (subnets == previous(subnets))
            case "overlap":
                return np.maximum(np.sign(previous(self._each("duration")) - self.gaps), 0)
            case "busy":
                return np.minimum((previous(self._each("duration")) + 1) / (self.gaps + 1), 1)
        return values.measure(name).take(rows)

    @cached_property
    def gaps(self) -> np.ndarray:
        """Milliseconds since the flow before."""
        return (np.abs(self.starts - previous(self.starts)) / 1000).astype(np.float32)
