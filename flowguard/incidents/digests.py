"""A digest: all that incidents and cases need of some whole hours, as tables that can be saved.

`groups` are the hourly groups, to whose rows the other tables' `hourly` columns point.
"""

from dataclasses import fields

import numpy as np
import pyarrow as pa

from flowguard.incidents.hourly import HourlyGroups
from flowguard.readers.batches import concat, with_columns

Digest = dict[str, pa.Table]

_VOTES = "votes."
_COLUMNS = [field.name for field in fields(HourlyGroups) if field.name not in ("verdicts", "votes")]


def merged(first: Digest, second: Digest) -> Digest:
    second = renumbered(second, len(first.get("groups", ())))
    return first | second | {name: concat([first[name], second[name]]) for name in first.keys() & second}


def renumbered(digest: Digest, groups_before: int, timeline: int | None = None) -> Digest:
    tables = {}
    for name, table in digest.items():
        if "hourly" in table.column_names:
            hourly = table["hourly"].to_numpy()
            table = with_columns(table, {"hourly": np.where(hourly < 0, hourly, hourly + groups_before)})
        if "timeline" in table.column_names and timeline is not None:
            table = with_columns(table, {"timeline": np.full_like(table["timeline"].to_numpy(), timeline)})
        tables[name] = table
    return tables


def groups_as_table(groups: HourlyGroups) -> pa.Table:
    votes = {_VOTES + name: own.copy() for name, own in zip(groups.verdicts, groups.votes.T, strict=True)}
    return pa.table({name: getattr(groups, name) for name in _COLUMNS} | votes)


def table_as_groups(table: pa.Table) -> HourlyGroups:
    voted = [name for name in table.column_names if name.startswith(_VOTES)]
    return HourlyGroups(
        **{name: table[name].to_numpy() for name in _COLUMNS},
        verdicts=[name.removeprefix(_VOTES) for name in voted],
        votes=np.stack([table[name].fill_null(0).to_numpy() for name in voted], axis=1),
    )
