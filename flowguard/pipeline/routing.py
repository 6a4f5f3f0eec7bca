"""Which model judges each input, and which flows are judged together."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from flowguard.addresses import Network
from flowguard.errors import ModelError
from flowguard.features.calls import CODES_COLUMN, DayOfCalls
from flowguard.features.fields import field_features
from flowguard.features.techniques import with_shared_codes
from flowguard.flows import SCHEMA, numbers
from flowguard.model.catalog import auto_choice, open_model
from flowguard.model.folder import Model
from flowguard.pipeline import slices
from flowguard.pipeline.coverage import COLUMNS, Coverage
from flowguard.pipeline.home import Links
from flowguard.pipeline.input_set import InputSet
from flowguard.pipeline.period import ALWAYS, Period
from flowguard.pipeline.slices import Slice
from flowguard.pipeline.store import FlowStore
from flowguard.readers.carry import IS_OPEN
from flowguard.readers.inputs import InputReport
from flowguard.readers.sources import Source


@dataclass(eq=False)
class RoutedFlows:
    """Flows of one input set that share a model and an order, and so can be each other's context."""

    input_set: InputSet
    model: Model
    store: FlowStore
    sources: dict[int, Source] = field(default_factory=dict)
    home: tuple[Network, ...] = ()  # set once the whole input set is read
    day: DayOfCalls = field(default_factory=DayOfCalls)

    @property
    def has_context(self) -> bool:
        """Whether a flow's verdict depends on the hours around it."""
        return self.store.order is slices.BY_TIME and self.model.inputs == "behaviour"

    def slices(self, period: Period = ALWAYS) -> Iterator[Slice]:
        """They hold every flow of the period, and perhaps others."""
        if self.has_context:
            pieces = map(self.with_calls, slices.time_slices(self.store, with_shared_codes))
            return _in_period(pieces, period) if period.is_limited else pieces
        if self.store.order is slices.BY_TIME:
            return slices.time_slices(self.store)
        overlap = self.model.network.config.window - 1 if self.model.window_order == "input" else 0
        return slices.row_slices(self.store, overlap)

    def with_calls(self, piece: Slice) -> Slice:
        flows = with_shared_codes(piece.flows)
        codes = self.day.codes(flows, piece.first, piece.count, self.home)
        return replace(piece, flows=flows.append_column(CODES_COLUMN, codes))


class Router:
    """Gives every input the named model, or if there is none, the shipped model that suits it."""

    def __init__(
        self,
        named: Model | None,
        sources: Sequence[Source],
        home: tuple[Network, ...],
        links: Links | None = None,
    ) -> None:
        """`links` are those of earlier runs, whose open flows come with indexes past the sources'."""
        self._named, self._home, self._links = named, home, links
        self._sources = {source.index: source for source in sources}
        self._shipped: dict[str, Model] = {}
        self._chosen: dict[int, Model | None] = {}  # by input; None if its model cannot judge it

    def route(self, input_set: InputSet, batches: Iterable[pa.Table]) -> list[RoutedFlows]:
        """Take in all of an input set's flows. Those in time order come first in the result."""
        routes: dict[tuple[bool, str], RoutedFlows] = {}
        links, coverages = self._links or Links(), defaultdict[int, Coverage](Coverage)
        for batch in batches:
            if not self._home:
                links.add(batch)
            for model, inputs, flows in self._by_model(batch):
                if model.inputs == "behaviour":  # any other judges rows as their data set made them
                    _add_by_input(coverages, flows)
                timed = np.asarray(flows["start"].is_valid()) & (model.window_order != "input")
                for by_row, part in ((False, timed), (True, ~timed)):
                    if part.any():
                        store = FlowStore(slices.BY_ROW if by_row else slices.BY_TIME)
                        routed = routes.setdefault((by_row, model.name), RoutedFlows(input_set, model, store))
                        routed.store.add(_where(flows, part))
                        routed.sources.update(
                            {index: self._sources[index] for index in inputs if index in self._sources}
                        )
        for index in coverages.keys() & self._sources:
            coverages[index].report_to(self._sources[index].report)
        home = self._home or links.home()
        for routed in routes.values():
            routed.home = home
        return [routes[key] for key in sorted(routes)]

    def _by_model(self, batch: pa.Table) -> Iterator[tuple[Model, list[int], pa.Table]]:
        inputs = numbers(batch, "input", 0)
        by_name: dict[str, tuple[Model, list[int]]] = {}
        for index in np.flatnonzero(np.bincount(inputs)).tolist():
            if index not in self._chosen:
                report = self._sources[index].report if index in self._sources else InputReport("")
                self._chosen[index] = self._choose(report, _where(batch, inputs == index))
            if model := self._chosen[index]:
                by_name.setdefault(model.name, (model, []))[1].append(index)
        present = set(batch.column_names)
        names = [name for name in (*SCHEMA.names, IS_OPEN) if name in present]
        for model, indexes in by_name.values():
            flows = batch.select(names) if model.inputs == "behaviour" else batch
            yield model, indexes, _where(flows, np.isin(inputs, indexes))

    def _choose(self, report: InputReport, flows: pa.Table) -> Model | None:
        model = self._named
        if model is None:
            name = auto_choice(flows)
            model = self._shipped[name] = self._shipped.get(name) or open_model(name)
        report.model = model.name
        if model.inputs == "fields":
            try:
                model.preprocessing.transform(field_features(flows.slice(0, 1), model.preprocessing))
            except ModelError as error:
                report.error = str(error)
                return None
        return model


def _in_period(pieces: Iterable[Slice], period: Period) -> Iterator[Slice]:
    for piece in pieces:
        starts = numbers(piece.without_margins, "start", 0)
        since, until = max(period.since, int(starts[0])), min(period.until, int(starts[-1]) + 1)
        if since < until and (own := slices.within(piece.flows, since, until)).count:
            yield own


def _add_by_input(coverages: dict[int, Coverage], flows: pa.Table) -> None:
    inputs, flows = numbers(flows, "input", 0), flows.select(COLUMNS)
    for index in np.flatnonzero(np.bincount(inputs)).tolist():
        coverages[index].add(_where(flows, inputs == index))


def _where(flows: pa.Table, chosen: np.ndarray) -> pa.Table:
    return flows if chosen.all() else flows.filter(chosen)
