"""The evidence for and against an attack, in plain words."""

from collections import defaultdict
from operator import itemgetter

from flowguard.features.behaviour import CATALOGUE
from flowguard.incidents.attribution import Balance, Influence
from flowguard.incidents.phrases import IncidentStats, is_evidence
from flowguard.incidents.reasons import MAX_REASONS, explain, topic_of

LEAST_SHARE, LEAST_WEIGHT = 0.05, 0.02  # of the strongest on its side; in log-odds
# Inputs that no reason for an attack names, by what they say when they are not zero.
REASSURING = {
    "name_popularity": "a popular name",
    "in_cloud": "a server in a large cloud or content network",
}
# Signs whose absence means something to an analyst, and which are missing where the input cannot tell.
ABSENT = {
    "unnamed": "a server that was looked up by name",
    "tls_no_name": "a TLS client that names its server",
    "tls_no_alpn": "a TLS client that lists its protocols, as a browser does",
    "tls_self_signed": "a certificate that is not self-signed",
    "http_bare_host": "a request whose Host header is no bare address",
    "http_no_accept_language": "a request with an Accept-Language header, as a browser sends",
    "http_no_referer": "a request that names the page it came from",
    "unknown_protocol": "a protocol of a known kind",
}
EARLIER = "what its client did just before"


def evidence(stats: IncidentStats, balance: Balance) -> tuple[list[str], list[str]]:
    """For an attack, and against one. Each is strongest first."""
    toward, away = _netted(balance.toward, balance.away), _netted(balance.away, balance.toward)
    supporting = _worded(stats, toward)
    # A sign of attack that the model makes light of is no evidence against one.
    opposing = _worded(stats, [one for one in away if not is_evidence(one) and not _ordinary(one)])
    for influence in away:
        if text := _ordinary(influence):
            opposing[text] += influence.weight
    for text in supporting.keys() & opposing.keys():  # several topics have these words
        del min(supporting, opposing, key=itemgetter(text))[text]
    supporting[EARLIER], opposing[EARLIER] = balance.earlier, -balance.earlier
    return _strongest(supporting), _strongest(opposing)


def _netted(own: list[Influence], opposite: list[Influence]) -> list[Influence]:
    """Those whose topic pushes their way on the whole, so that one fact does not stand on both sides."""
    net: dict[tuple[str, ...], float] = defaultdict(float)
    for influences, sign in ((own, 1), (opposite, -1)):
        for one in influences:
            net[topic_of(one)] += sign * one.weight
    return [one for one in own if net[topic_of(one)] > 0]


def _worded(stats: IncidentStats, influences: list[Influence]) -> dict[str, float]:
    """An incident's reasons, with their weights in log-odds."""
    whole = sum(one.weight for one in influences)
    return defaultdict(
        float, {one.text: one.weight * whole for one in explain(stats, influences) if one.weight}
    )


def _strongest(weights: dict[str, float]) -> list[str]:
    least = max(LEAST_SHARE * max(weights.values()), LEAST_WEIGHT)
    texts = [text for text in weights if weights[text] >= least]
    return sorted(texts, key=lambda text: -weights[text])[:MAX_REASONS]


def _ordinary(influence: Influence) -> str | None:
    if influence.is_field:
        return None
    feature = CATALOGUE[influence.feature]
    if influence.level in feature.untold:
        return feature.phrase.format(influence.level)
    return (REASSURING if influence.value else ABSENT).get(influence.feature)
