"""When a clean result means less than it seems: the input is unlike the training data, or lacks fields."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch

from flowguard.addresses import Network, halves, within
from flowguard.features.table import Features
from flowguard.flows import numbers
from flowguard.model.autoencoder import reconstruction_errors
from flowguard.model.folder import Model
from flowguard.pipeline.home import NO_HOSTS
from flowguard.protocols.dns_answers import DNS_PORT
from flowguard.protocols.http_inputs import HTTP_INPUTS
from flowguard.protocols.ip import UDP
from flowguard.protocols.tls_inputs import TLS_INPUTS
from flowguard.protocols.windows_inputs import RPC_INPUTS, SMB_INPUTS
from flowguard.readers.inputs import InputReport

SAMPLE = 1024  # flows
UNFAMILIAR_SHARE = 0.3  # training data has 1% past the model's limit
LEAST_FLOWS = 20  # fewer say nothing about a network
UNFAMILIAR = "most of the traffic is unfamiliar to the model"
NO_PAYLOAD = "without payloads, most infections and lateral movement cannot be seen"
NO_HOME = "no host is known to be in the home network"
TALK_PACKETS = 4  # each way: more than a probe, or an empty connection, has
PAYLOAD_COLUMNS = (
    *("src_entropy", "dst_entropy"),
    *(name for group in (HTTP_INPUTS, TLS_INPUTS, SMB_INPUTS, RPC_INPUTS) for name in group.shown_by),
)


@dataclass(frozen=True)
class Notice:
    text: str
    limit: str | None = None  # for the headline, if it is grave enough


def notices(model: Model, features: Features, flows: pa.Table) -> list[Notice]:
    found = list(map(Notice, _missing_fields(flows))) if model.inputs == "behaviour" else []
    if model.inputs == "behaviour" and "src_entropy" in model.preprocessing.numbers and _lacks_payload(flows):
        text = f"{NO_PAYLOAD}; a capture has them, and so do Zeek's logs beside its conn.log"
        found.append(Notice(text, NO_PAYLOAD))
    if model.novelty_limit is not None and len(features) >= LEAST_FLOWS:
        sample = features.take(np.linspace(0, len(features) - 1, min(len(features), SAMPLE)).astype(np.intp))
        share = np.mean(novelty(model, sample) > model.novelty_limit)
        if share > UNFAMILIAR_SHARE:
            text = (
                f"{share:.0%} of the flows are unlike anything that the model {model.name} was trained on, "
                "so its verdicts on them are less reliable"
            )
            found.append(Notice(text, UNFAMILIAR if share > 0.5 else None))
    return found


class Homeless:
    """The inputs with no flow that has an end at home. A call home is told partly by its direction."""

    def __init__(self) -> None:
        self._with_hosts: set[int] = set()
        self._at_home: set[int] = set()

    def add(self, flows: pa.Table, home: Sequence[Network]) -> None:
        inputs = numbers(flows, "input", 0)
        if self._at_home.issuperset(np.flatnonzero(np.bincount(inputs)).tolist()):
            return
        src, dst = halves(flows["src_ip"]), halves(flows["dst_ip"])
        self._with_hosts.update(np.unique(inputs[~within(src, NO_HOSTS) & dst.any(axis=1)]).tolist())
        self._at_home.update(np.unique(inputs[within(src, home) | within(dst, home)]).tolist())

    def report_to(self, reports: Mapping[int, InputReport]) -> None:
        for index in (self._with_hosts - self._at_home) & reports.keys():
            reports[index].limit(NO_HOME)
            reports[index].notice(f"{NO_HOME}, so infections may be missed; give --home-net")


@torch.no_grad()
def novelty(model: Model, features: Features) -> np.ndarray:
    """The autoencoder's error on each flow."""
    assert model.decoder is not None
    rows = torch.from_numpy(model.preprocessing.transform(features))
    latent = model.network.encoder(rows.to(next(model.network.parameters()).device))
    return reconstruction_errors(rows, model.decoder(latent.float().cpu())).numpy()


def _lacks_payload(flows: pa.Table) -> bool:
    talked = np.minimum(numbers(flows, "src_packets", 0), numbers(flows, "dst_packets", 0)) >= TALK_PACKETS
    return bool(talked.any()) and all(flows[name].null_count == len(flows) for name in PAYLOAD_COLUMNS)


def _missing_fields(flows: pa.Table) -> list[str]:
    def lacks(*names: str) -> bool:
        return any(flows[name].null_count > len(flows) / 2 for name in names)

    if lacks("src_ip", "dst_ip", "start"):
        what = "addresses" if lacks("src_ip", "dst_ip") else "start times"
        return [
            f"the input has no {what}, so each flow was judged alone, without host context; "
            "most scans, floods, password guessing and beacons will be missed"
        ]
    lookups = (numbers(flows, "dst_port", 0) == DNS_PORT) & (numbers(flows, "protocol", 0) == UDP)
    if lookups.sum() >= LEAST_FLOWS and flows["dns_queries"].null_count == len(flows):
        return [
            "the input has DNS flows but not their names, so generated domains and most DNS tunnels "
            "will be missed; a capture, or Zeek's conn.log with its dns.log, has them"
        ]
    return []
