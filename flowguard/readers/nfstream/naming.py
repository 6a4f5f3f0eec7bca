"""Application names, which nfstream (nDPI) tells from each flow's first packets."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from threading import Lock

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.protocols.nulls import at_rows, first_known
from flowguard.readers.capture.packets import USED, Block
from flowguard.readers.capture.signatures import container_format
from flowguard.readers.nfstream.conversations import flow_conversations
from flowguard.readers.nfstream.name_sample import NameSample
from flowguard.readers.sources import Source

FLOW_BUDGET = 5_000  # nfstream names about as many in half a second
FIRST_PACKETS = 20  # nfstream looks no further

Named = tuple[pa.Table | None, bool]  # the names, and whether nfstream saw every flow


class Namer(AbstractContextManager):
    """Names a timeline's first flows while the scan goes on, and chosen others in one more pass.

    Names are an extra: if nfstream fails, flows go unnamed and the input's report says why.
    """

    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = [source for source in sources if container_format(source.head)]
        self._sample: NameSample | None = None
        self._names: pa.Table | None = None
        self._awaiting_names = Lock()
        self._collecting = True
        self._saw_every_flow = True

    def __exit__(self, *_: object) -> None:
        if self._sample:
            self._sample.close()

    def prepare(self) -> None:
        """Packets are coming. nfstream can load while the meter's kernels do."""
        if self._collecting and not self._sample:
            with self._unless_it_fails():
                self._sample = NameSample()

    def observe(self, block: Block) -> None:
        """Take the first packets of the first flows from a block that has been metered."""
        if not self._collecting:
            self._saw_every_flow = False
            return
        packets = block.packets
        early = packets[(packets["status"] == USED) & (packets["rank"] < FIRST_PACKETS)]
        if not len(early):
            return
        newest = early["flow"].max()
        self._saw_every_flow &= bool(newest < FLOW_BUDGET)
        with self._unless_it_fails():
            self._sample = self._sample or NameSample()
            self._sample.add(block.data, early[early["flow"] < FLOW_BUDGET])
            if self._sample.is_full or newest >= 2 * FLOW_BUDGET:  # by then the sample's flows have spoken
                self.start()

    def start(self) -> None:
        """No more packets are wanted, or coming. From then on, any thread may call `apply`."""
        if not self._collecting:
            return
        self._collecting = False
        if self._sample and self._sample.is_empty:
            self._sample.close()
            self._sample = None
        if self._sample:
            with self._unless_it_fails():
                self._sample.start()

    def apply(self, flows: pa.Table) -> pa.Table:
        """Fill in the applications that are known, waiting for nfstream if need be."""
        names, _ = self.named()
        return flows if names is None else self._filled(flows, names)

    def named(self) -> Named:
        """What the first pass has found, once nfstream is done."""
        with self._awaiting_names:
            if self._sample:
                self._collecting = False
                with self._unless_it_fails(), closing(self._sample):
                    self._names = self._sample.names()
                self._sample = None
        return self._names, self._saw_every_flow

    def adopt(self, named: Named) -> None:
        """In place of a first pass, which a copy in another process has made."""
        self._names, self._saw_every_flow = named
        self._collecting = False

    def name(self, flows: pa.Table) -> pa.ChunkedArray:
        """The applications of a few flows, for which the captures are read again if need be."""
        flows = self.apply(flows)
        if self._names is not None and not self._saw_every_flow:
            unnamed = flows.filter(pc.and_(self._captured(flows), flows["application"].is_null()))
            if len(unnamed):
                with self._unless_it_fails(), closing(NameSample()) as sample:
                    sample.add_flows(self._sources, unnamed[:FLOW_BUDGET], FIRST_PACKETS)
                    flows = self._filled(flows, sample.names())
        return flows["application"]

    def _captured(self, flows: pa.Table) -> pa.ChunkedArray:
        return pc.is_in(flows["input"], pa.array([source.index for source in self._sources], pa.int32()))

    def _filled(self, flows: pa.Table, names: pa.Table) -> pa.Table:
        rows = pc.index_in(flow_conversations(flows), names["conversation"].combine_chunks())
        if rows.null_count == len(rows):
            return flows
        rows = np.where(self._captured(flows), rows.fill_null(-1), -1)
        found = {name: at_rows(names[name].combine_chunks(), rows) for name in ("application", "hostname")}
        filled = {"application": first_known(flows["application"], found["application"])}
        if "looked_up" in flows.column_names:  # which the flows that `name` is given lack
            # The server name that a QUIC client states is surer than a name that it had looked up.
            gives_way = pc.or_(flows["looked_up"].fill_null(False), flows["hostname"].is_null())
            is_stated = pc.and_(gives_way, found["hostname"].is_valid())
            if pc.any(is_stated).as_py():
                filled["hostname"] = pc.if_else(is_stated, found["hostname"], flows["hostname"])
        for column, values in filled.items():
            flows = flows.set_column(flows.schema.get_field_index(column), column, values)
        return flows

    @contextmanager
    def _unless_it_fails(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # of whatever kind, the scan is worth more than the names
            self._sources[0].report.notice(f"applications are not named: {str(error) or repr(error)}")
            self.__exit__()
            self._sample, self._collecting = None, False
