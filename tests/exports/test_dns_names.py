"""A DNS question reaches the model from every export that records it."""

import pytest

from tests.exports.samples import EVE_FLOW, lines

DNS = ("hostname", "dns_queries", "dns_names", "dns_failures")
LOOKUP = EVE_FLOW | {"proto": "UDP", "dest_port": 53}


@pytest.mark.parametrize("tail", ["", "\n"], ids=["tidy", "with a blank line"])
def test_suricata_8_lists_its_questions(convert, write, tail):
    event = {key: value for key, value in LOOKUP.items() if key not in ("flow", "tcp")}
    event |= {"timestamp": LOOKUP["flow"]["start"], "event_type": "dns"}
    messages = [
        {"type": "request", "rcode": "NOERROR", "queries": []},
        {"type": "request", "rcode": "NOERROR", "queries": [{"rrname": "A.test"}, {"rrname": "b.test"}]},
        {"type": "response", "rcode": "NXDOMAIN", "queries": [{"rrname": "A.test"}]},
    ]
    result = convert(write(lines(*(event | {"dns": message} for message in messages), LOOKUP) + tail))
    assert result.pick(*DNS) == [("a.test", 1, 1, 1)]
