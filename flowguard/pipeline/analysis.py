"""From the flows as they are read to the result: the part of a scan that needs the model."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import groupby
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from flowguard.errors import InputError
from flowguard.incidents.allow import AllowList, load_allow_list
from flowguard.incidents.attribution import ModelInputs
from flowguard.incidents.collector import Collector
from flowguard.incidents.findings import Findings
from flowguard.inference.devices import choose_device
from flowguard.inference.scorer import one_thread_each
from flowguard.model.catalog import open_model, shipped_models
from flowguard.model.folder import Model
from flowguard.pipeline.recording import Recording
from flowguard.pipeline.routing import Group, Router
from flowguard.pipeline.scoring import Judged, Work, judge_here
from flowguard.pipeline.settings import Settings
from flowguard.pipeline.watcher import Watcher
from flowguard.readers.inputs import InputReport
from flowguard.reports.result import Result
from flowguard.runtime.memory import releasing_memory

SHOWN_ERRORS = 5

Batches = Iterable[tuple[Recording, pa.Table]]


def analyse(
    recordings: list[Recording], batches: Batches, model: Model | None, settings: Settings, watcher: Watcher
) -> Result:
    """`batches` holds one recording's flows after another's. Without a model, each input gets its own."""
    sources = sorted((source for one in recordings for source in one.sources), key=attrgetter("index"))
    reports = [source.report for source in sources]
    collector = Collector(_allow_list(settings.allow, model), settings.keep_all, settings.home)
    # With several recordings, reading and scoring take turns, and the bytes read measure both.
    alone = len(recordings) == 1
    work = _work(batches, Router(model, sources), watcher if alone else None)
    advance = watcher.advance if alone else lambda _: None

    with one_thread_each(), releasing_memory(), ExitStack() as stack:
        if settings.cluster:
            from flowguard.pipeline.cluster import connected, judge_on_cluster

            judged = judge_on_cluster(
                work, settings, stack.enter_context(connected(settings.cluster)), advance
            )
        else:
            judged = stack.enter_context(
                closing(judge_here(work, settings, choose_device(settings.device), advance))
            )
        notices = _collect(judged, collector)
        watcher.stage("Grouping into incidents")
        findings = collector.finish(lambda flows: _applications(recordings, flows))
    if not findings.flows:
        raise InputError(_why_nothing(reports))
    if settings.evidence:
        notices += _write_evidence(recordings, findings, settings.evidence, watcher)
    return Result(findings, reports, _described(settings), notices)


def _allow_list(path: Path | None, model: Model | None) -> AllowList | None:
    if path is None:
        return None
    models = [model] if model else map(open_model, shipped_models())
    return load_allow_list(path, {name for one in models for name in one.classes})


def _work(batches: Batches, router: Router, watcher: Watcher | None) -> Work:
    for recording, own in groupby(batches, itemgetter(0)):
        groups = router.groups(recording, map(itemgetter(1), own))
        if watcher:
            watcher.stage("Scoring", sum(group.store.counts.total() for group in groups))
        for group in groups:
            yield from ((group, piece) for piece in group.slices())


def _collect(judged: Iterator[Judged], collector: Collector) -> list[str]:
    """Each group is a timeline. Gives the notices that concern several inputs."""
    doubts: dict[Group, tuple[int, list[str]]] = {}  # those of each group's largest slice
    for group, flows, judgement in judged:
        doubts[group] = max(doubts.get(group, (0, [])), (len(flows), judgement.seen.notices))
        scored = group.recording.namer.apply(flows)
        scored = scored.append_column("verdict", judgement.verdicts).append_column(
            "score", [judgement.scores]
        )
        collector.add(
            scored, ModelInputs(group.model, judgement.seen.features, judgement.seen.windows), len(doubts) - 1
        )
        del flows, scored, judgement  # or they would be held while the next slice is described
    return [shared for group, (_, notices) in doubts.items() for shared in _deliver(notices, group)]


def _deliver(notices: list[str], group: Group) -> list[str]:
    """A lone input's notices go in its report. Those of several are returned."""
    flows = group.store.counts.total()
    if flows < sum(source.report.flows for source in group.sources.values()):
        notices = [f"for {flows:,} of the flows: {notice}" for notice in notices]
    source, *others = group.sources.values()
    if others:
        return [f"{source.report.path} and {len(others):,} more: {notice}" for notice in notices]
    for notice in notices:
        source.report.notice(notice)
    return []


def _why_nothing(reports: list[InputReport]) -> str:
    causes = [f"{report.path}: {report.error or 'it holds no flows'}" for report in reports]
    if len(causes) == 1:
        return causes[0]
    more = f"; and {len(causes) - SHOWN_ERRORS:,} more" if len(causes) > SHOWN_ERRORS else ""
    return f"none of the {len(causes):,} inputs can be scanned. {'; '.join(causes[:SHOWN_ERRORS])}{more}"


def _applications(recordings: list[Recording], flows: pa.Table) -> pa.ChunkedArray:
    present = set(pc.unique(flows["input"]).to_pylist())
    concerned = [one for one in recordings if any(source.index in present for source in one.sources)]
    return pc.coalesce(*(recording.namer.name(flows) for recording in concerned))


def _write_evidence(
    recordings: list[Recording], findings: Findings, folder: Path, watcher: Watcher
) -> list[str]:
    from flowguard.readers.capture.evidence import write_evidence
    from flowguard.readers.capture.reader import is_capture

    owners = {source.index: recording for recording in recordings for source in recording.sources}
    wanted: dict[Recording, dict[str, Any]] = {}
    for incident in findings.incidents:
        if incident.selection is not None:
            wanted.setdefault(owners[incident.profile.inputs.first], {})[incident.id] = incident.selection
    watcher.stage(
        "Writing evidence", sum(s.size for one in wanted for s in one.sources if is_capture(s.head))
    )
    written = sum(
        packets > 0
        for recording, selections in wanted.items()
        for packets in write_evidence(recording.sources, selections, folder, watcher.advance).values()
    )
    if lacking := len(findings.incidents) - written:
        return [f"no evidence file for {lacking:,} of the incidents: only a capture holds packets"]
    return []


def _described(settings: Settings) -> dict[str, Any]:
    """The settings that shape the result, for its record."""
    return {
        "model": str(settings.model),
        "device": settings.device if settings.cluster else choose_device(settings.device).type,
        "meter": settings.reading.meter,
        "sensitivity": settings.sensitivity,
        "home_net": [str(network) for network in settings.home],
        "timezone": settings.reading.timezone,
        "mapping": settings.reading.mapping and str(settings.reading.mapping),
        "allow": settings.allow and str(settings.allow),
        "all": settings.keep_all,
        "each": settings.each,
    }
