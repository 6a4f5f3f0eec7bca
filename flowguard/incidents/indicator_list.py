"""`--indicators`: addresses, ranges, domains and fingerprints to flag wherever they appear."""

import ipaddress
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard import addresses
from flowguard.errors import UsageError
from flowguard.incidents.indicator_entries import Sorted, sort_entries
from flowguard.incidents.indicator_files import read_entries
from flowguard.incidents.wording import counted
from flowguard.runtime.hashing import combine

MAX_LABELS = 12  # of a listed domain, to match the names under it
KINDS = "address, range, domain, URL, or JA3 or JA4 fingerprint"
SHOWN = 80  # characters of a bad entry


class IndicatorList:
    def __init__(self, files: Sequence[Sorted], notices: list[str]) -> None:
        self.notices = notices
        self._domains = {name for one in files for part in one.domains for name in part.to_numpy(False)}
        self._pages = {page for one in files for part in one.pages for page in part.to_numpy(False)}
        self._prints = {text for one in files for part in one.fingerprints for text in part.to_numpy(False)}
        firsts = addresses.halves(
            pa.chunked_array([part for one in files for part in one.firsts], pa.binary(16))
        )
        free_bits = np.concatenate(
            [np.empty(0, np.int64), *(part for one in files for part in one.free_bits)]
        )
        # For each size of range, smallest first: the sorted keys of the ranges' first addresses.
        self._ranges = {
            bits: np.sort(_range_keys(firsts[free_bits == bits], bits))
            for bits in np.flatnonzero(np.bincount(free_bits)).tolist()
        }

    def match(self, flows: pa.Table) -> pa.Array:
        """The entry that each flow matches, or null."""
        found = [pa.nulls(len(flows), pa.string())]
        if self._ranges:
            found += [self._match_addresses(flows[end]) for end in ("dst_ip", "src_ip")]
        if self._domains:
            found.append(self._match_names(flows["hostname"]))
        if self._pages:
            pages = pc.binary_join_element_wise(flows["hostname"], flows["http_path"], "")
            found.append(_match_texts(pages, self._pages))
        if self._prints:
            found += [_match_texts(flows[name], self._prints) for name in ("tls_ja3", "tls_ja4")]
        return pc.coalesce(*found)

    def _match_addresses(self, ips: pa.ChunkedArray) -> pa.Array:
        encoded = ips.combine_chunks().dictionary_encode()
        words, free_bits = addresses.halves(encoded.dictionary), np.full(len(encoded.dictionary), -1)
        for bits, listed in reversed(self._ranges.items()):
            keys = _range_keys(words, bits)
            free_bits[listed[np.minimum(np.searchsorted(listed, keys), len(listed) - 1)] == keys] = bits
        hit = free_bits >= 0
        entries = pa.nulls(len(words), pa.string())
        if hit.any():
            texts = addresses.to_text(encoded.dictionary.filter(hit)).to_pylist()
            spelled = pa.array(map(_range_text, texts, free_bits[hit].tolist()), pa.string())
            entries = pc.replace_with_mask(entries, hit, spelled)
        return entries.take(encoded.indices)

    def _match_names(self, names: pa.ChunkedArray) -> pa.Array:
        encoded = names.combine_chunks().dictionary_encode()
        endings = pc.ascii_rtrim(encoded.dictionary, ".")
        found = [_match_texts(endings, self._domains)]
        for _ in range(MAX_LABELS):
            # The first step cuts a very long name down, so that every listed ending is reached.
            parts = pc.split_pattern(endings, ".", max_splits=MAX_LABELS, reverse=True)
            endings = pc.binary_join(pc.list_slice(parts, 1), ".")
            if not pc.match_substring(endings, ".").true_count:
                break
            found.append(_match_texts(endings, self._domains))
        return pc.coalesce(*found).take(encoded.indices)


def load_indicators(paths: Sequence[Path]) -> IndicatorList:
    files, notices = [], []
    for path in paths:
        entries = read_entries(path)
        found = sort_entries(entries.texts)
        if found.bad:
            at, more = min(found.bad), len(found.bad) - 1
            raise UsageError(
                f"{path} {entries.place(at)}: {entries.texts[at].as_py()[:SHOWN]!r} is no {KINDS}"
                + f" (and {more:,} more)" * bool(more)
            )
        if skipped := entries.skipped + found.unseen:
            notices.append(f"{path}: {counted(skipped, 'indicator')} left out, of kinds that no flow shows")
        if not sum(map(len, [*found.firsts, *found.domains, *found.pages, *found.fingerprints])):
            raise UsageError(f"{path} holds no {KINDS}")
        files.append(found)
    return IndicatorList(files, notices)


def _range_keys(words: np.ndarray, free_bits: int) -> np.ndarray:
    mask = np.array(divmod((1 << 128) - (1 << free_bits), 1 << 64), np.uint64)
    return combine(*(words & mask).T)


def _range_text(ip: str, free_bits: int) -> str:
    if not free_bits:
        return ip
    length = max((128 if ":" in ip else 32) - free_bits, 0)
    return str(ipaddress.ip_network(f"{ip}/{length}", strict=False))


def _match_texts(texts: pa.Array | pa.ChunkedArray, listed: set[str]) -> pa.Array:
    if isinstance(texts, pa.ChunkedArray):
        texts = texts.combine_chunks()
    encoded = texts.dictionary_encode()
    distinct = pc.ascii_lower(encoded.dictionary)
    hit = np.fromiter(map(listed.__contains__, distinct.to_numpy(False)), bool, len(distinct))
    return pc.if_else(hit, distinct, None).take(encoded.indices)
