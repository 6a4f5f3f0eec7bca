"""Whom the user asks about: an address in any spelling, or a name that the traffic gives to one."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard import addresses
from flowguard.errors import UsageError
from flowguard.flows import SIDES
from flowguard.incidents.allow import ADDRESS_LIKE

NAME = re.compile(r"[^\s/:,*]{1,255}")
SHOWN_ADDRESSES = 6
NOBODY = {"0.0.0.0", "::"}  # the source of a request for a lease


class Party:
    """One end, as `option` gives it. Show it every flow with `look_in` before asking where it is."""

    def __init__(self, option: str, given: str) -> None:
        self.option = option
        text = given.strip().replace("[.]", ".")
        parsed = addresses.from_text(pa.array([text if text.isprintable() else ""]))
        self.ip: str | None = addresses.to_text(parsed)[0].as_py()
        self.name = None if self.ip else text.lower().rstrip(".")
        if not self.ip and (
            ADDRESS_LIKE.fullmatch(text) or not NAME.fullmatch(text) or not text.isprintable()
        ):
            raise UsageError(
                f"{option} takes one address or name, such as 10.0.0.5, and {given!r} is neither"
            )
        self._machines: set[str] = set()  # the addresses of the machine itself
        self._servers: set[str] = set()  # those that clients reached by this name
        self._is_mentioned = False

    def __str__(self) -> str:
        return self.ip or self.name or ""

    @property
    def ips(self) -> list[str]:
        return sorted(self._machines or self._servers)

    def look_in(self, flows: pa.Table) -> None:
        if self.ip:
            if not self._machines and any(has_address(flows, side, [self.ip]).any() for side in SIDES):
                self._machines.add(self.ip)
            return
        for side in SIDES:
            self._machines |= _addresses(flows, side, self._is_named(flows[f"{side}_name"]))
        logged_in = np.asarray(flows["login_accepted"].fill_null(False))
        self._machines |= _addresses(flows, "src", self._is_named(flows["computer"]) & logged_in)
        mentions = self._is_named(flows["hostname"])
        self._servers |= _addresses(flows, "dst", mentions & ~is_question(flows))
        self._is_mentioned |= bool(mentions.any())

    def require_found(self, among: str) -> None:
        """`among` tells what was read."""
        if not self._machines and not self._is_mentioned:
            raise UsageError(f"{self.option} {self} is not in {among}")

    def only_address(self) -> str:
        if not self.ips:
            raise UsageError(f"{self} is only looked up here: give it as --peer, with the --host that asked")
        if len(self.ips) > 1:
            shown = ", ".join(self.ips[:SHOWN_ADDRESSES]) + (
                " and more" if self.ips[SHOWN_ADDRESSES:] else ""
            )
            raise UsageError(f"{self} has several addresses here, so give {self.option} one of them: {shown}")
        return self.ips[0]

    def is_in(self, flows: pa.Table, host_is_client: np.ndarray) -> np.ndarray:
        """Whether it is the other end of each of a host's flows.

        A server's name goes by the flows that bear it, look-ups included, as an address may serve many names.
        """
        if not self._machines:
            return self._is_named(flows["hostname"])
        return np.where(host_is_client, *(has_address(flows, side, self.ips) for side in ("dst", "src")))

    def _is_named(self, names: pa.ChunkedArray) -> np.ndarray:
        if names.null_count == len(names):
            return np.zeros(len(names), bool)
        spelled = pc.utf8_rtrim(pc.utf8_lower(names), ".")
        return np.asarray(pc.equal(spelled, self.name).fill_null(False))


def has_address(flows: pa.Table, side: str, ips: list[str]) -> np.ndarray:
    return np.asarray(pc.is_in(flows[f"{side}_ip"], addresses.from_text(pa.array(ips, pa.string()))))


def is_question(flows: pa.Table) -> np.ndarray:
    """Whether each flow's `hostname` is a name that it asks about, and not its server's."""
    return np.asarray(flows["dns_queries"].is_valid())


def _addresses(flows: pa.Table, side: str, chosen: np.ndarray) -> set[str]:
    if not chosen.any():
        return set()
    return (
        set(addresses.to_text(flows[f"{side}_ip"].filter(chosen).drop_null().unique()).to_pylist()) - NOBODY
    )
