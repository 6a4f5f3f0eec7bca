"""From the flows as they are read to the result: the part of a scan that needs the model."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain, groupby, product
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from flowguard.addresses import PRIVATE_NETWORKS, Network
from flowguard.errors import InputError
from flowguard.incidents.allow import AllowList, load_allow_list
from flowguard.incidents.attribution import ModelInputs
from flowguard.incidents.collector import Collector
from flowguard.incidents.filters import conversation_selection
from flowguard.incidents.findings import Findings
from flowguard.incidents.indicator_list import load_indicators
from flowguard.inference.devices import DeviceUse
from flowguard.model.catalog import open_model, shipped_models
from flowguard.model.folder import Model
from flowguard.pipeline.cluster import score_on_cluster
from flowguard.pipeline.input_set import InputSet
from flowguard.pipeline.nothing import why_nothing
from flowguard.pipeline.notices import Homeless, Notice
from flowguard.pipeline.onlooker import Batches, Onlooker
from flowguard.pipeline.period import Period
from flowguard.pipeline.routing import RoutedFlows, Router
from flowguard.pipeline.scoring import RoutedSlice, StartedSlice, score_locally
from flowguard.pipeline.settings import Settings
from flowguard.pipeline.watcher import Watcher
from flowguard.readers.capture.selection import Selection
from flowguard.readers.inputs import InputReport
from flowguard.reports.result import Result
from flowguard.runtime.memory import releasing_memory
from flowguard.runtime.parallel import single_threaded_torch

if TYPE_CHECKING:
    from flowguard.pipeline.state.history import History
    from flowguard.pipeline.state.run import Run

SHOWN_RANGES = 8


def analyse(
    input_sets: list[InputSet],
    batches: Batches,
    model: Model | None,
    settings: Settings,
    watcher: Watcher,
    onlooker: Onlooker | None = None,
    run: "Run | None" = None,
) -> Result:
    """`batches` holds one set's flows after another's. Without a model, each input gets its own."""
    sources = sorted((source for one in input_sets for source in one.sources), key=attrgetter("index"))
    reports = [source.report for source in sources]
    indicators = load_indicators(settings.indicators) if settings.indicators else None
    batches, on_judged = (onlooker.read(batches), onlooker.judged) if onlooker else (batches, None)
    collector = Collector(_allow_list(settings.allow, model), settings.keep_all, indicators, on_judged)
    # Several sets are read and scored by turns, so the bytes read then stand for the progress of both.
    scoring_watcher = watcher if len(input_sets) == 1 else Watcher()
    links, history = (run.links, run.history) if run else (None, None)
    router = Router(model, sources, settings.home, links)
    slices = _slices(batches, router, settings.period, history, scoring_watcher)
    score = score_on_cluster if settings.cluster else score_locally
    use = DeviceUse()

    with single_threaded_torch(), releasing_memory():
        with closing(score(slices, settings, scoring_watcher.advance, use)) as started:
            timelines = _collect(started, collector, settings.period, history)
        watcher.stage("Grouping into incidents")
        if history:
            history.finish(collector)
        findings = collector.finish(lambda flows: _applications(input_sets, flows))
    if not findings.flows and not (run and run.knows_an_input):
        raise InputError(why_nothing(reports, settings.period))
    findings = run.news(findings) if run else findings
    inferred = {routed: [] if settings.home else _public(routed.home) for routed in timelines}
    notices = [
        shared
        for routed, own in timelines.items()
        for shared in _file_notices([*_home_notices(inferred[routed]), *own], routed)
    ]
    notices += use.notices
    notices += _outside_period(findings, reports, settings.period) if not run else []
    notices += indicators.notices if indicators else []
    if settings.evidence:
        notices += _write_evidence(input_sets, findings, settings.evidence, watcher)
    return Result(
        findings, reports, settings.described(use.name, reports, chain(*inferred.values())), notices
    )


def _allow_list(path: Path | None, model: Model | None) -> AllowList | None:
    if path is None:
        return None
    models = [model] if model else map(open_model, shipped_models())
    return load_allow_list(path, {name for one in models for name in one.classes})


def _slices(
    batches: Batches, router: Router, period: Period, history: "History | None", watcher: Watcher
) -> Iterator[RoutedSlice]:
    for input_set, own in groupby(batches, itemgetter(0)):
        routes = router.route(input_set, map(itemgetter(1), own))
        watcher.stage("Scoring", sum(routed.store.counts.total() for routed in routes))
        for routed in routes:
            pieces = history.slices(routed) if history and routed.has_context else routed.slices(period)
            yield from ((routed, piece) for piece in pieces)


def _collect(
    started: Iterator[StartedSlice], collector: Collector, period: Period, history: "History | None"
) -> dict[RoutedFlows, list[Notice]]:
    """Hand each slice's verdicts to the collector. Returns each timeline's notices."""
    largest: dict[RoutedFlows, tuple[int, list[Notice]]] = {}  # of each one's largest slice
    homeless = Homeless()
    for routed, flows, wait in started:
        seen, verdicts, scores = wait()
        if routed.model.inputs == "behaviour":
            homeless.add(flows, routed.home)
        largest[routed] = max(largest.get(routed, (0, [])), (len(flows), seen.notices), key=itemgetter(0))
        scored = routed.input_set.namer.apply(flows)
        scored = scored.append_column("verdict", verdicts).append_column("score", [scores])
        inputs, timeline = ModelInputs(routed.model, seen.features, seen.windows), len(largest) - 1
        if history and routed is history.routed:
            history.collect(collector, flows, scored, inputs, timeline)
        else:
            if not (held := period.holds(scored)).all():
                scored, inputs = scored.filter(held), replace(inputs, windows=inputs.windows[held])
            collector.add(scored, inputs, timeline, routed.home)
        # Or they would be held while the next slice is described.
        del flows, wait, seen, verdicts, scores, scored, inputs
    homeless.report_to({index: one.report for routed in largest for index, one in routed.sources.items()})
    return {routed: notices for routed, (_, notices) in largest.items()}


def _outside_period(findings: Findings, reports: list[InputReport], period: Period) -> list[str]:
    if not period.is_limited:
        return []
    read = sum(report.flows for report in reports)
    return [f"only the flows that start {period} were judged: {findings.flows:,} of {read:,}"]


def _public(home: Iterable[Network]) -> list[str]:
    return [str(network) for network in home if network not in PRIVATE_NETWORKS]


def _home_notices(inferred: list[str]) -> list[Notice]:
    if not inferred:
        return []
    more = f" and {len(inferred) - SHOWN_RANGES:,} more" if len(inferred) > SHOWN_RANGES else ""
    ranges = ", ".join(inferred[:SHOWN_RANGES]) + more
    return [Notice(f"the traffic suggests that the home network includes {ranges}; if not, give --home-net")]


def _file_notices(found: list[Notice], routed: RoutedFlows) -> list[str]:
    """A lone input's notices go in its report. Those of several are returned."""
    flows, read = routed.store.counts.total(), sum(one.report.flows for one in routed.sources.values())
    for notice, source in product(found, routed.sources.values()):
        if notice.limit and 2 * flows > read:
            source.report.limit(notice.limit)
    notices = [notice.text for notice in found]
    if flows < read:
        notices = [f"for {flows:,} of the flows: {notice}" for notice in notices]
    if not routed.sources:  # all its flows are an earlier run's
        return []
    source, *others = routed.sources.values()
    if others:
        return [f"{source.report.path} and {len(others):,} more: {notice}" for notice in notices]
    for text in notices:
        source.report.notice(text)
    return []


def _applications(input_sets: list[InputSet], flows: pa.Table) -> pa.ChunkedArray:
    present = set(pc.unique(flows["input"]).to_pylist())
    concerned = [one for one in input_sets if any(source.index in present for source in one.sources)]
    return pc.coalesce(*(input_set.namer.name(flows) for input_set in concerned), flows["application"])


def _write_evidence(
    input_sets: list[InputSet], findings: Findings, folder: Path, watcher: Watcher
) -> list[str]:
    from flowguard.readers.capture.evidence import write_evidence
    from flowguard.readers.capture.reader import is_capture

    owners = {source.index: input_set for input_set in input_sets for source in input_set.sources}
    wanted: dict[InputSet, dict[str, Selection]] = defaultdict(dict)
    of_cases: dict[InputSet, dict[str, list[Selection]]] = defaultdict(dict)
    unflagged = {case.id: list(map(conversation_selection, case.unflagged)) for case in findings.cases}
    for incident in findings.incidents:
        if incident.selection is not None:
            owner = owners[incident.profile.inputs.first]
            wanted[owner][incident.id] = incident.selection
            of_cases[owner].setdefault(incident.case, unflagged[incident.case]).append(incident.selection)
    watcher.stage(
        "Writing evidence", sum(s.size for one in wanted for s in one.sources if is_capture(s.head))
    )
    written = 0
    for input_set, selections in wanted.items():
        packets = write_evidence(input_set.sources, selections, folder, watcher.advance, of_cases[input_set])
        written += sum(packets[name] > 0 for name in selections)
    if lacking := len(findings.incidents) - written:
        return [f"no evidence file for {lacking:,} of the incidents: only a capture holds packets"]
    return []
