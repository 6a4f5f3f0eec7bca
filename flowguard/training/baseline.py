"""What a model finds in the traffic that a user calls normal. Only its doubtful alarms may be unlearnt."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.classes import BENIGN
from flowguard.features.sliding import joint_ids
from flowguard.features.windows import Timeline
from flowguard.incidents.allow import AllowList
from flowguard.incidents.collector import Collector
from flowguard.incidents.incidents import Incident
from flowguard.model.folder import Model
from flowguard.model.verdicts import judge

SURE_ODDS = 4  # times those of the model's threshold, for an incident's score


@dataclass(frozen=True)
class Review:
    sure: list[Incident]
    doubtful: list[Incident]
    flagged: np.ndarray  # by flow, whatever the allow-list says
    left_out: np.ndarray  # by flow: those of the sure incidents, and the others between their hosts


def review_baseline(
    model: Model, flows: pa.Table, logits: np.ndarray, named_normal: AllowList | None
) -> Review:
    verdicts, scores = judge(logits, model.classes, model.calibration)
    collector = Collector(named_normal, keep_all=True)
    collector.add(flows.append_column("verdict", verdicts).append_column("score", pa.array(scores)))
    findings = collector.finish()
    threshold = model.calibration.thresholds.get("normal", 0.5)
    least = SURE_ODDS * threshold / (SURE_ODDS * threshold + 1 - threshold)
    sure = [incident for incident in findings.incidents if incident.score >= least]
    reported = pa.concat_tables(findings.reported())
    in_sure = np.asarray(pc.is_in(reported["incident"], pa.array([one.id for one in sure], pa.string())))
    # An attack's first and last flows often stay just under the threshold.
    hosts = Timeline.of(flows)
    pairs = joint_ids(hosts.clients, hosts.servers)
    left_out = np.isin(pairs, pairs[in_sure]) & np.asarray(reported["allowed_by"].is_null())
    return Review(
        sure,
        [incident for incident in findings.incidents if incident.score < least],
        flagged=np.asarray(pc.not_equal(verdicts, BENIGN)),
        left_out=left_out,
    )
