"""For each SIEM event: its case, and who its two hosts were at its incident's time."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.flows import SIDES
from flowguard.reports.result import Result

COLUMNS = ("case", "case_severity", *(f"{side}_{fact}" for side in SIDES for fact in ("mac", "user")))


class Identities:
    def __init__(self, result: Result) -> None:
        incidents, severities = result.incidents, {case.id: case.severity for case in result.cases}
        self._severities = pa.array([severities[one.case] for one in incidents], pa.string())
        self._ids = pa.array([one.id for one in incidents], pa.string())
        self._cases = pa.array([one.case for one in incidents], pa.string())
        known = [
            (at, host)
            for at, one in enumerate(incidents)
            for host in one.hosts
            if host.name or host.mac or host.users
        ]
        ips = pa.array([host.ip for _, host in known], pa.string()).dictionary_encode()
        self._ips = ips.dictionary
        self._keys = self._key(pa.array(np.array([at for at, _ in known], np.int64)), ips.indices)
        self._facts = {
            "name": pa.array([host.name for _, host in known], pa.string()),
            "mac": pa.array([host.mac for _, host in known], pa.string()),
            "user": pa.array([next(iter(host.users), None) for _, host in known], pa.string()),
        }

    def added_to(self, records: pa.Table) -> pa.Table:
        """The records with COLUMNS. A name that the flow itself lacks is filled in too."""
        incident = pc.index_in(records["incident"], self._ids)
        records = records.append_column("case", self._cases.take(incident))
        records = records.append_column("case_severity", self._severities.take(incident))
        for side in SIDES:
            if len(self._ips):
                place = pc.index_in(
                    self._key(incident, pc.index_in(records[f"{side}_ip"], self._ips)), self._keys
                )
                name, mac, user = (values.take(place) for values in self._facts.values())
            else:
                name = mac = user = pa.nulls(len(records), pa.string())
            named = f"{side}_name"
            records = records.set_column(
                records.column_names.index(named), named, pc.coalesce(records[named], name)
            )
            records = records.append_column(f"{side}_mac", mac).append_column(f"{side}_user", user)
        return records

    def _key(self, incident: pa.Array, ip: pa.Array) -> pa.Array:
        return pc.add(pc.multiply(incident.cast(pa.int64()), len(self._ips)), ip)
