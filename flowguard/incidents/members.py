"""Every host, port and name of each incident, for searching. A profile lists only the commonest."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from flowguard import addresses
from flowguard.incidents.incidents import Incident
from flowguard.incidents.keys import fair_share, first_rows, group, ranks
from flowguard.incidents.profiles import tallied, value_keys
from flowguard.incidents.wording import service_name

BUDGET = 300_000  # values, for all incidents together. The longest lists are cut first.
KINDS = ("sources", "targets", "services", "hostnames")


@dataclass(frozen=True)
class Members:
    hosts: list[str]  # sources, then targets
    ports: list[str]  # as `80/tcp`
    names: list[str]  # its flows' host names
    complete: bool  # False if the budget cut a list


def list_members(
    incidents: list[Incident], batches: Iterable[tuple[np.ndarray, pa.Table]]
) -> dict[str, Members]:
    """By incident id, from batches of flagged flows with their incidents' numbers."""
    sizes = np.array([[getattr(one.profile, kind).distinct for kind in KINDS] for one in incidents])
    limit = fair_share(sizes.ravel(), BUDGET)
    kept: dict[str, pa.Table] = {}
    for incident, flows in batches:
        columns = tallied(flows)
        for kind in KINDS:
            new = pa.table({"incident": incident, "value": columns[kind]}).drop_null()
            kept[kind] = _first_values(pa.concat_tables([kept.get(kind, new[:0]), new]), limit)
    lists = {kind: _by_incident(table) for kind, table in kept.items()}
    members = {}
    for one, own_sizes in zip(incidents, sizes, strict=True):
        # The commonest are there even if they came late.
        own = {kind: [*getattr(one.profile, kind).top, *lists[kind].get(one.number, ())] for kind in KINDS}
        members[one.id] = Members(
            hosts=list(dict.fromkeys(own["sources"] + own["targets"])),
            ports=list(map(service_name, dict.fromkeys(own["services"]))),
            names=list(dict.fromkeys(own["hostnames"])),
            complete=bool(own_sizes.max() <= limit),
        )
    return members


def _first_values(table: pa.Table, limit: int) -> pa.Table:
    if not len(table):
        return table
    incident = table["incident"].to_numpy()
    rows = first_rows(group(incident, value_keys(table["value"])))
    return table.take(rows[ranks(incident[rows]) < limit])


def _by_incident(table: pa.Table) -> dict[int, list]:
    if pa.types.is_fixed_size_binary(table["value"].type):
        table = table.set_column(1, "value", addresses.to_text(table["value"]))
    lists = table.group_by("incident", use_threads=False).aggregate([("value", "list")])
    return dict(zip(lists["incident"].to_pylist(), lists["value_list"].to_pylist(), strict=True))
