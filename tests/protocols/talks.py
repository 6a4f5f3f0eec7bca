"""Many conversations through one `convert`."""

from tests.capture.framing import CLIENT
from tests.capture.talking import connection, flat


def flows_of(converted, talks, **options):
    """A flow for each talk: a list of the messages that the sides send in turn."""
    clients = [(CLIENT[0], 20000 + number) for number in range(len(talks))]
    pairs = zip(talks, clients, strict=True)
    return converted(flat(connection(*talk, client=client, **options) for talk, client in pairs))


def has(flow, **expected):
    assert {name: flow[name] for name in expected} == expected
