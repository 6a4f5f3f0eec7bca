"""From the flows as they are read to the result: the part of a scan that needs the model."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, groupby, product
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Any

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
from flowguard.pipeline.notices import Notice
from flowguard.pipeline.onlooker import Batches, Onlooker
from flowguard.pipeline.routing import RoutedFlows, Router
from flowguard.pipeline.scoring import RoutedSlice, StartedSlice, score_locally
from flowguard.pipeline.settings import Settings
from flowguard.pipeline.watcher import Watcher
from flowguard.readers.capture.selection import Selection
from flowguard.readers.inputs import InputReport
from flowguard.reports.result import Result
from flowguard.runtime.memory import releasing_memory
from flowguard.runtime.parallel import single_threaded_torch

SHOWN_ERRORS, SHOWN_RANGES = 5, 8


def analyse(
    input_sets: list[InputSet],
    batches: Batches,
    model: Model | None,
    settings: Settings,
    watcher: Watcher,
    onlooker: Onlooker | None = None,
) -> Result:
    """`batches` holds one set's flows after another's. Without a model, each input gets its own."""
    sources = sorted((source for one in input_sets for source in one.sources), key=attrgetter("index"))
    reports = [source.report for source in sources]
    indicators = load_indicators(settings.indicators) if settings.indicators else None
    batches, on_judged = (onlooker.read(batches), onlooker.judged) if onlooker else (batches, None)
    collector = Collector(_allow_list(settings.allow, model), settings.keep_all, indicators, on_judged)
    # Several sets are read and scored by turns, so the bytes read then stand for the progress of both.
    scoring_watcher = watcher if len(input_sets) == 1 else Watcher()
    slices = _slices(batches, Router(model, sources, settings.home), scoring_watcher)
    score = score_on_cluster if settings.cluster else score_locally
    use = DeviceUse()

    with single_threaded_torch(), releasing_memory():
        with closing(score(slices, settings, scoring_watcher.advance, use)) as started:
            timelines = _collect(started, collector)
        watcher.stage("Grouping into incidents")
        findings = collector.finish(lambda flows: _applications(input_sets, flows))
    if not findings.flows:
        raise InputError(_why_nothing(reports))
    inferred = {routed: [] if settings.home else _public(routed.home) for routed in timelines}
    notices = [
        shared
        for routed, own in timelines.items()
        for shared in _file_notices([*_home_notices(inferred[routed]), *own], routed)
    ]
    notices += use.notices
    notices += indicators.notices if indicators else []
    if settings.evidence:
        notices += _write_evidence(input_sets, findings, settings.evidence, watcher)
    return Result(findings, reports, _described(settings, use, reports, chain(*inferred.values())), notices)


def _allow_list(path: Path | None, model: Model | None) -> AllowList | None:
    if path is None:
        return None
    models = [model] if model else map(open_model, shipped_models())
    return load_allow_list(path, {name for one in models for name in one.classes})


def _slices(batches: Batches, router: Router, watcher: Watcher) -> Iterator[RoutedSlice]:
    for input_set, own in groupby(batches, itemgetter(0)):
        routes = router.route(input_set, map(itemgetter(1), own))
        watcher.stage("Scoring", sum(routed.store.counts.total() for routed in routes))
        for routed in routes:
            yield from ((routed, piece) for piece in routed.slices())


def _collect(started: Iterator[StartedSlice], collector: Collector) -> dict[RoutedFlows, list[Notice]]:
    """Hand each slice's verdicts to the collector. Returns each timeline's notices."""
    largest: dict[RoutedFlows, tuple[int, list[Notice]]] = {}  # of each one's largest slice
    for routed, flows, wait in started:
        seen, verdicts, scores = wait()
        largest[routed] = max(largest.get(routed, (0, [])), (len(flows), seen.notices), key=itemgetter(0))
        flows = routed.input_set.namer.apply(flows)
        flows = flows.append_column("verdict", verdicts).append_column("score", [scores])
        timeline = len(largest) - 1
        collector.add(flows, ModelInputs(routed.model, seen.features, seen.windows), timeline, routed.home)
        del flows, wait, seen, verdicts, scores  # or they would be held while the next slice is described
    return {routed: notices for routed, (_, notices) in largest.items()}


def _public(home: Iterable[Network]) -> list[str]:
    return [str(network) for network in home if network not in PRIVATE_NETWORKS]


def _home_notices(inferred: list[str]) -> list[Notice]:
    if not inferred:
        return []
    more = f" and {len(inferred) - SHOWN_RANGES:,} more" if len(inferred) > SHOWN_RANGES else ""
    ranges = ", ".join(inferred[:SHOWN_RANGES]) + more
    return [Notice(f"the traffic shows {ranges} to be part of the home network; if not, give --home-net")]


def _file_notices(found: list[Notice], routed: RoutedFlows) -> list[str]:
    """A lone input's notices go in its report. Those of several are returned."""
    flows, read = routed.store.counts.total(), sum(one.report.flows for one in routed.sources.values())
    for notice, source in product(found, routed.sources.values()):
        if notice.limit and 2 * flows > read:
            source.report.limit(notice.limit)
    notices = [notice.text for notice in found]
    if flows < read:
        notices = [f"for {flows:,} of the flows: {notice}" for notice in notices]
    source, *others = routed.sources.values()
    if others:
        return [f"{source.report.path} and {len(others):,} more: {notice}" for notice in notices]
    for text in notices:
        source.report.notice(text)
    return []


def _why_nothing(reports: list[InputReport]) -> str:
    causes = [f"{report.path}: {report.error or 'it holds no flows'}" for report in reports]
    if len(causes) == 1:
        return causes[0]
    more = f"; and {len(causes) - SHOWN_ERRORS:,} more" if len(causes) > SHOWN_ERRORS else ""
    return f"none of the {len(causes):,} inputs can be scanned. {'; '.join(causes[:SHOWN_ERRORS])}{more}"


def _applications(input_sets: list[InputSet], flows: pa.Table) -> pa.ChunkedArray:
    present = set(pc.unique(flows["input"]).to_pylist())
    concerned = [one for one in input_sets if any(source.index in present for source in one.sources)]
    return pc.coalesce(*(input_set.namer.name(flows) for input_set in concerned))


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


def _described(
    settings: Settings, use: DeviceUse, reports: list[InputReport], inferred: Iterable[str]
) -> dict[str, Any]:
    """The settings that shape the result, for its record."""
    inferred = list(dict.fromkeys(inferred))
    usual_zone = next((report.timezone for report in reports if report.timezone), "UTC")
    return {
        "model": str(settings.model),
        "device": use.name,
        "meter": settings.reading.meter,
        "sensitivity": settings.sensitivity,
        "home_net": [*map(str, settings.home or PRIVATE_NETWORKS), *inferred],
        "timezone": settings.reading.timezone or usual_zone,
        "mapping": settings.reading.mapping and str(settings.reading.mapping),
        "allow": settings.allow and str(settings.allow),
        "all": settings.keep_all,
        "each": settings.each,
        "home_net_inferred": inferred,
        "indicators": list(map(str, settings.indicators)),
    }
