"""Signs that are each innocent in one flow, and are counted over a host's flows because they add up."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from flowguard.addresses import Network, halves, within
from flowguard.features.openings import with_codes
from flowguard.features.values import FlowValues
from flowguard.protocols.dns_answers import DNS_PORT
from flowguard.protocols.internet import NameKind
from flowguard.protocols.ip import TCP
from flowguard.protocols.name_inputs import NAME_INPUTS, NAME_KINDS

TECHNIQUES = {
    "programs": "programs transferred",
    "echoes": "checks of its own public address",
    "rented": "flows about dynamic-DNS or tunnelling names",
    "strangers": "connections to outside servers that were never looked up",
    "forged": "self-signed certificates from outside servers",
    "odd_posts": "uploads of raw or encoded data to little-known servers",
    "executions": "remote executions",
    "admin_shares": "uses of an administrative share",
    "injections": "connections with injected syntax",
    "refusals": "connections with a refused login",
    "tools": "connections from a scanning tool",
    "data_lookups": "questions for text or raw data",
}
NTP_PORT = 123
_EXECUTIONS = ("rpc_service_made", "rpc_service_started", "rpc_task_made", "rpc_executed")
_INJECTIONS = ("http_sql", "http_script", "http_shell", "http_traversal", "http_code")
# The inputs that techniques are told by. One that is not listed is only slower.
_SHARED = (
    *(one.feature.name for one in NAME_INPUTS.inputs),
    *_EXECUTIONS,
    *_INJECTIONS,
    *("download", "smb_program_written", "smb_admin_share", "unnamed", "dns_data"),
    *("tls_self_signed", "http_body", "http_agent", "ssh_client", "logins_refused", "http_refused_logins"),
)


def with_shared_codes(flows: pa.Table) -> pa.Table:
    """Several stages, and the slices on either side, ask for these. This computes them once."""
    return with_codes(flows, _SHARED)


class Techniques:
    def __init__(self, values: FlowValues, home: Sequence[Network]) -> None:
        self.values, self._opening, self._home = values, values.opening, home
        self._shown: dict[str, np.ndarray] = {}

    def shown(self, name: str) -> np.ndarray:
        """Whether each flow shows it."""
        if name not in self._shown:
            self._shown[name] = self._find(name)
        return self._shown[name]

    def _find(self, name: str) -> np.ndarray:
        match name:
            case "programs":
                return self._opening.is_any("download", "a Windows or Java program") | self._has(
                    "smb_program_written"
                )
            case "echoes":
                return self._is_named(NameKind.ADDRESS_ECHO)
            case "rented":
                return self._is_named(NameKind.DYNAMIC_DNS, NameKind.TUNNEL)
            case "strangers":
                return self._has("unnamed") & self._outward & (self.values.protocol == TCP)
            case "forged":
                return self._has("tls_self_signed") & self._outward
            case "odd_posts":
                is_raw = self._opening.is_any("http_body", "encoded data", "binary data")
                return is_raw & self._outward & ~self._is_named(NameKind.POPULAR)
            case "executions":
                return self._has(*_EXECUTIONS)
            case "admin_shares":
                return self._has("smb_admin_share")
            case "injections":
                return self._has(*_INJECTIONS)
            case "data_lookups":
                return self._has("dns_data")
            case "tools":
                is_tool = self._opening.is_any("http_agent", "a scanning tool")
                return is_tool | self._opening.is_any("ssh_client", "a scanner")
        return self._has("logins_refused", "http_refused_logins")

    @cached_property
    def unfamiliar(self) -> np.ndarray:
        """Whether each flow goes to an outside server with no popular name, other than for names or time."""
        values = self.values
        is_routine = (values.dst_port == DNS_PORT) | (values.dst_port == NTP_PORT) | values.is_multicast()
        return self._outward & values.has_ports & ~is_routine & ~self._is_named(NameKind.POPULAR)

    def _has(self, *inputs: str) -> np.ndarray:
        return np.logical_or.reduce([*map(self._opening.has, inputs)])

    def _is_named(self, *kinds: NameKind) -> np.ndarray:
        return self._opening.is_any("name_kind", *map(NAME_KINDS.__getitem__, kinds))

    @cached_property
    def _outward(self) -> np.ndarray:
        return ~within(halves(self.values.flows["dst_ip"]), self._home)
