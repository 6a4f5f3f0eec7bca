"""What scans of whole recordings give out of fold, beside verdicts: the leads, and the screen's cost."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.classes import BENIGN, LABELS
from flowguard.evaluation import recall
from flowguard.evaluation.folds import RecordedFlows
from flowguard.incidents.collector import count_incidents
from flowguard.incidents.leads import choose_leads
from flowguard.model.calibration import Calibration
from flowguard.model.lead_threshold import lead_threshold
from flowguard.model.verdicts import judge
from flowguard.runtime.hashing import combine
from flowguard.simulation.rows import BOTNET, to_table


class WholeScan(NamedTuple):
    """Every flow of one recording, labelled or not, under a model that has not seen its fold."""

    recorded: RecordedFlows
    logits: np.ndarray
    cleared: np.ndarray  # by the screen
    calibration: Calibration


def whole_scan_figures(scans: Iterable[WholeScan]) -> dict[str, dict[str, Any]]:
    found = pd.DataFrame(map(_counts, scans))
    ordinary, infected = found[found["ordinary"]], found[found["infected"]].assign(label=BOTNET)
    weights = recall.flow_weights(infected, recall.RECORDINGS_WEIGHT)
    return {
        "leads": {
            "infections_shown": float(np.average(infected["shown"], weights=weights))
            if len(infected)
            else None,
            "median_of_ordinary": float(ordinary["leads"].median()),
            "mean_of_ordinary": float(ordinary["leads"].mean()),
        },
        "screen": {
            "ordinary_flows_cleared": float(ordinary["cleared"].sum() / ordinary["flows"].sum()),
            **{
                name: int(found[name].sum())
                for name in ("flagged", "flagged_lost", "incidents", "incidents_lost")
            },
        },
    }


def _counts(scan: WholeScan) -> dict[str, Any]:
    recording, rows = scan.recorded.recording, scan.recorded.rows
    verdicts, scores = judge(scan.logits, LABELS[: scan.logits.shape[1]], scan.calibration)
    flagged = np.asarray(pc.not_equal(verdicts, BENIGN))
    scored = to_table(rows).append_column("verdict", verdicts).append_column("score", pa.array(scores))
    incidents = count_incidents(scored)
    left = count_incidents(scored.filter(~scan.cleared)) if (flagged & scan.cleared).any() else incidents
    leads = choose_leads(scored.filter(~scan.cleared), lead_threshold(scan.calibration))
    pairs = combine(*rows["src_ip"].T, *rows["dst_ip"].T)
    told = np.append(pairs[flagged & ~scan.cleared], pairs[~scan.cleared][leads])
    return {
        "publisher": recording.publisher,
        "ordinary": recording.scored and scan.recorded.is_ordinary,
        "infected": recording.scored and bool((rows["label"] == BOTNET).any()),
        "shown": np.isin(told, pairs[rows["label"] == BOTNET]).any(),
        "leads": len(leads),
        "flows": len(rows),
        "cleared": scan.cleared.sum(),
        "flagged": flagged.sum(),
        "flagged_lost": (flagged & scan.cleared).sum(),
        "incidents": incidents,
        "incidents_lost": max(incidents - left, 0),
    }
