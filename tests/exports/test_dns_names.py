"""A DNS question reaches the model from every export that records it."""

import pytest

from tests.exports.samples import CLIENT, EVE_FLOW, SERVER, lines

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


_NPROBE = (
    "IPV4_SRC_ADDR|IPV4_DST_ADDR|L4_SRC_PORT|L4_DST_PORT|PROTOCOL|IN_PKTS|IN_BYTES|DNS_QUERY|DNS_RET_CODE"
)


def test_nprobes_request_and_reply_are_one_question(convert, write):
    rows = [f"{CLIENT}|{SERVER}|5000|53|17|1|60|A.test|0", f"{SERVER}|{CLIENT}|53|5000|17|1|90|A.test|3"]
    assert convert(write("\n".join([_NPROBE, *rows]))).pick(*DNS) == [("a.test", 1, 1, 1)]


def test_nfstreams_server_name_is_a_question_only_in_dns(convert, write):
    header = "src_ip,src_port,dst_ip,dst_port,protocol,src2dst_packets,src2dst_bytes,dst2src_packets,"
    header += "dst2src_bytes,requested_server_name\n"
    rows = (
        f"{CLIENT},5000,{SERVER},53,17,2,160,2,200,a.test\n{CLIENT},5001,{SERVER},443,6,2,160,2,200,b.test\n"
    )
    assert convert(write(header + rows)).pick(*DNS) == [("a.test", 2, 1, None), ("b.test", None, None, None)]


def test_a_mapping_for_hostname_reaches_side_logs(convert, write):
    event = LOOKUP | {"timestamp": LOOKUP["flow"]["start"], "event_type": "dns"}
    event["dns"] = {"type": "query", "asked": "a.test"}
    mapping = write('[columns]\nhostname = "dns.asked"')
    assert convert(write(lines(event, LOOKUP)), "--mapping", mapping).pick(*DNS) == [("a.test", 1, 1, 0)]
