"""What a model finds in the traffic that a user calls normal. Only its doubtful alarms may be unlearnt."""

from dataclasses import dataclass
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.classes import BENIGN
from flowguard.features.windows import Timeline
from flowguard.incidents.allow import AllowList
from flowguard.incidents.collector import Collector
from flowguard.incidents.incidents import Incident
from flowguard.model.folder import Model
from flowguard.model.verdicts import judge
from flowguard.runtime.numbering import joint_ids

SURE_ODDS = 4  # times those of the model's threshold, for a flow's score
SURE_SHARE = 0.1  # of an incident's flows. Their mean would hide a long infection among its weaker calls.


@dataclass(frozen=True)
class Review:
    sure: list[Incident]
    doubtful: list[Incident]
    flagged: np.ndarray  # by flow, whatever the allow-list says
    left_out: np.ndarray  # by flow: those of the sure incidents, and the others between their hosts
    suspect: np.ndarray  # by flow: all from the sure incidents' clients, which may hide more of the attack


def review_baseline(
    model: Model, flows: pa.Table, logits: np.ndarray, named_normal: AllowList | None
) -> Review:
    verdicts, scores = judge(logits, model.classes, model.calibration)
    collector = Collector(named_normal, keep_all=True)
    collector.add(flows.append_column("verdict", verdicts).append_column("score", pa.array(scores)))
    findings = collector.finish()
    reported = pa.concat_tables(findings.reported())
    ids = pa.array([incident.id for incident in findings.incidents], pa.string())
    incident_of = np.asarray(pc.index_in(reported["incident"], ids).fill_null(len(ids)))  # past them if none
    hosts = Timeline.of(flows)
    is_sure = _sure_incidents(model, incident_of, scores, len(ids))
    suspect = np.isin(hosts.clients, hosts.clients[is_sure[incident_of]])
    is_sure[incident_of[suspect & (incident_of < len(ids))]] = True  # an infected host's weaker incidents too

    # An attack's first and last flows often stay just under the threshold.
    pairs, allowed = joint_ids(hosts.clients, hosts.servers), np.asarray(reported["allowed_by"].is_valid())
    left_out = np.isin(pairs, pairs[is_sure[incident_of]]) & ~allowed
    return Review(
        list(compress(findings.incidents, is_sure)),
        list(compress(findings.incidents, ~is_sure)),
        flagged=np.asarray(pc.not_equal(verdicts, BENIGN)),
        left_out=left_out,
        suspect=left_out | (suspect & ~np.isin(pairs, pairs[allowed])),
    )


def _sure_incidents(model: Model, incident_of: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    """By incident, and then a no for the flows that are in none."""
    threshold = model.calibration.thresholds.get("normal", 0.5)
    least = SURE_ODDS * threshold / (SURE_ODDS * threshold + 1 - threshold)
    sure_flows = np.bincount(incident_of, scores >= least, count + 1)
    is_sure = sure_flows >= SURE_SHARE * np.bincount(incident_of, minlength=count + 1)
    is_sure[count] = False
    return is_sure
