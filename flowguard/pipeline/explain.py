"""A whole scan that also follows one host, or one conversation."""

from collections.abc import Sequence
from dataclasses import replace

from flowguard.errors import InputError
from flowguard.incidents.dossier.dossier import Dossier, DossierLog
from flowguard.incidents.dossier.subject import Party
from flowguard.incidents.judged import Judged
from flowguard.incidents.wording import counted
from flowguard.pipeline.notices import PAYLOAD_COLUMNS
from flowguard.pipeline.onlooker import Batches
from flowguard.pipeline.scan import scan
from flowguard.pipeline.settings import Settings
from flowguard.pipeline.watcher import Watcher
from flowguard.readers.sources import Source
from flowguard.reports.reading import is_incomplete, trouble
from flowguard.reports.result import Result


def explain(
    paths: Sequence[str], host: Party, peer: Party | None, settings: Settings, watcher: Watcher | None = None
) -> tuple[Dossier, Result]:
    """Raises UsageError if the host or the peer is not in the input."""
    follower = _Follower(host, peer, DossierLog(host, peer, settings.sensitivity, PAYLOAD_COLUMNS))
    # The screen gives no exact score to what it clears.
    result = scan(paths, replace(settings, screen=False), watcher, follower)
    return follower.log.finish(result.findings), result


class _Follower:
    def __init__(self, host: Party, peer: Party | None, log: DossierLog) -> None:
        self._host, self._parties = host, [host, peer] if peer else [host]
        self.log = log

    def read(self, batches: Batches) -> Batches:
        """Finds the parties while the flows are read, so that a typo is told before any is scored."""
        count = addressed = 0
        sources: Sequence[Source] = ()
        for input_set, flows in batches:
            count, sources = count + len(flows), input_set.sources
            addressed += 2 * len(flows) - flows["src_ip"].null_count - flows["dst_ip"].null_count
            for party in self._parties:
                party.look_in(flows)
            yield input_set, flows
        if not count:  # the scan says why
            return
        if not addressed:
            raise InputError("the input has no addresses, so no host can be found in it")
        for party in self._parties:
            party.require_found(_what_was_read(count, sources))
        self._host.only_address()

    def judged(self, batch: Judged) -> None:
        self.log.add(batch)


def _what_was_read(flows: int, sources: Sequence[Source]) -> str:
    incomplete = [source.report for source in sources if is_incomplete(source.report)]
    if not incomplete:
        return f"the input's {counted(flows, 'flow')}"
    first, others = incomplete[0], len(incomplete) - 1
    more = f" (and {counted(others, 'more input')})" if others else ""
    return f"the {counted(flows, 'flow')} that could be read. {first.path}: {trouble(first)}{more}"
