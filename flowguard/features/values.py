"""What one flow shows by itself."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.addresses import Network, halves, is_ipv4, within
from flowguard.features import services
from flowguard.features.openings import OPENING_FEATURES, OpeningValues
from flowguard.flows import numbers
from flowguard.protocols.declaration import Measures
from flowguard.protocols.internet import CLOUD_RESOLVERS, NameKind
from flowguard.protocols.ip import ACK, EMPTY_DATAGRAM, FIN, PSH, RST, SCANNER_SYN, SYN, TCP
from flowguard.protocols.name_inputs import NAME_KINDS, is_policy_name
from flowguard.protocols.registry import PROTOCOLS
from flowguard.scales import COUNT, RATIO, SHARE, SIZE, WHOLE, Feature, floats

IPV6_EXTRA_BYTES = 20  # taken off every packet, so that both IP versions look alike
BARE_PACKET_BYTES = 64  # the most that an IPv4 TCP packet takes for headers and usual options
SIDES = {"src": "client", "dst": "server"}
FLAGS = {"syn": SYN, "ack": ACK, "psh": PSH, "fin": FIN, "rst": RST}

FLOW_FEATURES = (
    Feature("protocol", WHOLE, "over {}", services.PROTOCOL_KINDS),
    Feature("service", WHOLE, "{} traffic", services.SERVICES),
    Feature("low_src_port", WHOLE, "{:.0%} from a privileged port"),
    Feature("same_ports", WHOLE, "{:.0%} with the same port at both ends"),
    Feature("multicast", WHOLE, "{:.0%} multicast or broadcast"),
    Feature("duration", COUNT, "flows lasting {:,.0f} ms"),
    Feature("packet_gap", COUNT, "a packet every {:,.0f} ms"),
    Feature("byte_share", SHARE, "{:.0%} of the bytes sent by the client"),
    Feature("packet_share", SHARE, "{:.0%} of the packets sent by the client"),
    Feature("empty", WHOLE, "{:.0%} carrying no data"),
    Feature("crafted", WHOLE, "{:.0%} opened with packets smaller than an operating system sends"),
    *[
        feature
        for side, who in SIDES.items()
        for feature in (
            Feature(f"{side}_inside", WHOLE, f"{{:.0%}} with the {who} inside the home network"),
            Feature(f"{side}_packets", COUNT, f"{{:,.0f}} packets per flow from the {who}"),
            Feature(f"{side}_bytes", COUNT, f"{{:,.0f}} bytes per flow from the {who}"),
            Feature(f"{side}_size", SIZE, f"packets of {{:,.0f}} bytes from the {who}"),
            Feature(f"{side}_size_max", COUNT, f"no packet from the {who} over {{:,.0f}} bytes"),
            Feature(f"{side}_size_spread", RATIO, f"the {who}'s packet sizes varying by {{:.0%}}"),
            *[
                Feature(f"{side}_{flag}", WHOLE, f"{{:.0%}} with {flag.upper()} from the {who}")
                for flag in FLAGS
            ],
        )
    ],
    Feature("pause_share", SHARE, "the longest pause taking {:.0%} of a flow"),
    Feature("gap_spread", RATIO, "gaps between packets varying by {:.0%}"),
    Feature("odd_port", WHOLE, "an uncommon port for its protocol", is_finding=True),
    Feature(
        "not_web", WHOLE, "a connection to a web port that opens with neither HTTP nor TLS", is_finding=True
    ),
    Feature("own_channel", WHOLE, "a home-made protocol with a little-known outside server", is_finding=True),
    Feature("rented_resolver", WHOLE, "DNS questions sent straight to a server in a cloud", is_finding=True),
    Feature("data_by_dns", WHOLE, "data fetched by DNS from a little-known domain", is_finding=True),
    Feature("false_echo", WHOLE, "pings whose replies are not copies of them", is_finding=True),
    Feature("uneven_echo", WHOLE, "pings of changing size", is_finding=True),
    *(feature for protocol in PROTOCOLS for feature in protocol.features),
)


class FlowValues:
    """A flow table's columns as the features see them: float32 with NaN for missing."""

    def __init__(self, flows: pa.Table) -> None:
        self.flows, self.opening = flows, OpeningValues(flows)
        self.protocol = numbers(flows, "protocol", 255).astype(np.uint8)
        self.src_port = numbers(flows, "src_port", 0).astype(np.uint16)
        self.dst_port = numbers(flows, "dst_port", 0).astype(np.uint16)
        self.has_ports = services.has_ports(self.protocol)
        self.packets = {side: self.column(f"{side}_packets") for side in SIDES}
        self.extra_bytes = ipv6_extra_bytes(flows)
        self.ipv4 = self.extra_bytes == 0
        self.bytes = {
            side: np.maximum(self.column(f"{side}_bytes") - self.extra_bytes * np.fmax(packets, 0), 0)
            for side, packets in self.packets.items()
        }
        self.milliseconds = self.column("duration") * 1000

    def column(self, name: str) -> np.ndarray:
        return floats(self.flows[name])

    @cached_property
    def silent(self) -> dict[str, np.ndarray]:
        """By side: 1 where it sent nothing."""
        return {side: 1 - np.minimum(np.fmax(self.packets[side], self.bytes[side]), 1) for side in SIDES}

    @cached_property
    def empty(self) -> np.ndarray:
        """1 for a TCP flow of bare headers, and for any other that got no reply.

        This stands for a failed attempt. It rests on counts, not flags, so that every format has it.
        """
        bare = np.ones(len(self.flows), bool)
        for side in SIDES:
            bare &= self.bytes[side] <= BARE_PACKET_BYTES * np.nan_to_num(self.packets[side], nan=3)
        bare &= ~(self.packets["dst"] > 6)
        return np.where(self.protocol == TCP, bare, self.silent["dst"])

    @cached_property
    def measured(self) -> dict[str, Measures]:
        """By protocol: the rows that show it, and its measures of them."""
        return {protocol.name: protocol.measure(self.flows) for protocol in PROTOCOLS if protocol.measure}

    def measure(self, name: str, elsewhere: float = np.nan) -> np.ndarray:
        """One of the protocols' measures, for every row."""
        rows, found = next((rows, own[name]) for rows, own in self.measured.values() if name in own)
        values = np.full(len(self.flows), elsewhere, found.dtype)
        values[rows] = found
        return values

    def features(self, home: Sequence[Network]) -> Iterator[tuple[str, np.ndarray]]:
        """Each of FLOW_FEATURES, by name."""
        packets = self.packets["src"] + self.packets["dst"]
        yield "protocol", services.protocol_kind(self.protocol)
        service = services.service(self.protocol, self.src_port, self.dst_port)
        yield "service", service
        yield (
            "odd_port",
            ~services.is_usual(self.opening.codes("speaks"), OPENING_FEATURES["speaks"].levels, service),
        )
        yield from self._channel_features(home)
        yield from self._echo_features(service == services.ECHO)
        yield "low_src_port", self.has_ports & (self.src_port > 0) & (self.src_port < 1024)
        yield "same_ports", self.has_ports & (self.src_port > 0) & (self.src_port == self.dst_port)
        yield "multicast", self.is_multicast()
        yield "duration", self.milliseconds
        yield "packet_gap", self.milliseconds / np.maximum(packets - 1, 1)
        yield "byte_share", self.bytes["src"] / np.maximum(self.bytes["src"] + self.bytes["dst"], 1)
        yield "packet_share", self.packets["src"] / np.maximum(packets, 1)
        yield "empty", self.empty
        size = self.bytes["src"] / np.maximum(self.packets["src"], 1)
        yield "crafted", (size > 0) & (size <= np.where(self.protocol == TCP, SCANNER_SYN, EMPTY_DATAGRAM))
        for side in SIDES:
            yield from self._side_features(side, home)
        enough = np.where(self.packets["src"] > 2, np.float32(1), np.float32(np.nan))
        longest_pause = self.column("src_gap_max") * 1000
        yield "pause_share", enough * np.minimum(longest_pause / (self.milliseconds + 1), 1)
        yield "gap_spread", enough * self.column("src_gap_std") / (self.column("src_gap_mean") + 1e-3)
        for protocol in PROTOCOLS:
            yield from ((feature.name, self.measure(feature.name)) for feature in protocol.features)

    def _channel_features(self, home: Sequence[Network]) -> Iterator[tuple[str, np.ndarray]]:
        """Signs that tell only together. Training hides single inputs, so each whole is an input too."""
        is_opened = numbers(self.flows, "src_flags", 0) & SYN > 0  # else its first bytes were not seen
        is_unknown = is_opened & (self.opening.codes("unknown_protocol") == 1)
        in_cloud = self.opening.codes("in_cloud") == 1
        servers = halves(self.flows["dst_ip"])
        is_outward = ~within(servers, home)
        is_popular = self.opening.is_any("name_kind", NAME_KINDS[NameKind.POPULAR])
        yield "not_web", is_unknown & ((self.dst_port == 80) | (self.dst_port == 443))
        yield "own_channel", is_unknown & is_outward & ~in_cloud & ~is_popular
        is_rented = is_outward & in_cloud & ~within(servers, CLOUD_RESOLVERS)
        yield "rented_resolver", (numbers(self.flows, "dns_queries", 0) > 0) & is_rented & ~is_popular
        is_unlisted = self.opening.is_any("name_kind", NAME_KINDS[NameKind.UNLISTED])
        is_data = (self.opening.codes("dns_data") == 1) & is_unlisted
        if is_data.any():
            is_data[is_data] = ~is_policy_name(self.flows["hostname"].filter(is_data).combine_chunks())
        yield "data_by_dns", is_data

    def _echo_features(self, is_echo: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """An echo's reply returns the request's data (RFC 792), and a ping program sends one size."""
        asked, answered = self.packets["src"], self.packets["dst"]
        sent, received = self.bytes["src"] / np.maximum(asked, 1), self.bytes["dst"] / np.maximum(answered, 1)
        differs = (np.abs(sent - received) > 1) | (answered > 1.2 * asked + 2)
        yield "false_echo", is_echo & (asked > 0) & (answered > 0) & differs
        yield "uneven_echo", is_echo & (np.fmax(self.column("src_size_std"), self.column("dst_size_std")) > 0)

    def _side_features(self, side: str, home: Sequence[Network]) -> Iterator[tuple[str, np.ndarray]]:
        address = self.flows[f"{side}_ip"]
        size = self.bytes[side] / np.maximum(self.packets[side], 1)
        size[size == 0] = np.nan
        sent = size * 0  # added to a statistic, it blanks those of a side that sent nothing
        yield f"{side}_inside", np.where(_nulls(address), np.nan, within(halves(address), home))
        yield f"{side}_packets", self.packets[side]
        yield f"{side}_bytes", self.bytes[side]
        yield f"{side}_size", size
        yield f"{side}_size_max", self.column(f"{side}_size_max") - self.extra_bytes + sent
        yield f"{side}_size_spread", self.column(f"{side}_size_std") / size
        flags = numbers(self.flows, f"{side}_flags", 0).astype(np.uint8)
        unknown = np.where(_nulls(self.flows[f"{side}_flags"]) | (self.protocol != TCP), np.nan, 0)
        unknown = unknown.astype(np.float32)
        for name, bit in FLAGS.items():
            yield f"{side}_{name}", unknown + (flags & bit > 0)

    def is_multicast(self) -> np.ndarray:
        high, low = halves(self.flows["dst_ip"]).T
        # Without the netmask, an unanswered datagram to x.x.x.255 is the best sign of a broadcast.
        broadcast = (low & 0xFF == 0xFF) & (self.protocol != TCP) & (self.silent["dst"] != 0)
        return np.where(self.ipv4, (low >> 28 & 0xF == 0xE) | broadcast, high >> 56 == 0xFF)


def ipv6_extra_bytes(flows: pa.Table) -> np.ndarray:
    """By how much each flow's IP header is longer than IPv4's: uint8."""
    return np.uint8(IPV6_EXTRA_BYTES) * ~(is_ipv4(halves(flows["dst_ip"])) | _nulls(flows["dst_ip"]))


def _nulls(column: pa.ChunkedArray) -> np.ndarray:
    return pc.is_null(column).to_numpy()
