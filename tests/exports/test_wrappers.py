"""Any format means the same behind any prefix, and inside any wrapper."""

import csv
import io
import json
import random

import pytest

from flowguard import addresses
from flowguard.readers.exports.parsing import blocks, documents
from flowguard.readers.inputs import ReadOptions
from flowguard.readers.reading import read_table
from tests.exports.samples import AZURE_ENDS, COUNTS, DIALECTS, ECS, EPOCH, START, ZEEK, azure, lines


def prefixed(prefix):
    return lambda records: "".join(f"{prefix}{record}\n" for record in records)


def as_csv(records):
    text = io.StringIO()
    csv.writer(text).writerows([("timestamp", "message"), *((EPOCH * 1000, record) for record in records)])
    return text.getvalue()


def search_result(documents, indent=None):
    hits = [{"_index": "logs", "_id": str(at), "_source": each} for at, each in enumerate(documents)]
    return json.dumps({"took": 3, "hits": {"total": {"value": len(hits)}, "hits": hits}}, indent=indent)


def log_events(records):
    return [{"timestamp": EPOCH * 1000, "message": record} for record in records]


OF_TEXT = {
    "BSD syslog": prefixed("<134>Mar  5 09:00:09 gateway flows[77]: "),
    "syslog without a tag": prefixed("Mar 15 09:00:09 10.0.0.1 "),
    "RFC 5424": prefixed('512 <134>1 2024-03-15T09:00:09.1+01:00 gateway flows 77 - [meta id="3"] '),
    "priority alone": prefixed("<189>"),
    "CloudWatch export": prefixed("2024-03-15T09:00:09.000Z "),
    "CloudWatch CSV": as_csv,
    "CloudWatch CLI": lambda records: json.dumps({"events": log_events(records), "next": "f/1"}, indent=4),
    "CloudWatch subscription": lambda records: "".join(
        json.dumps({"owner": "1", "logEvents": [event]}) for event in log_events(records)
    ),
    "Splunk": lambda records: lines(*({"preview": False, "result": {"_raw": each}} for each in records)),
    "Docker": lambda records: lines(*({"log": each + "\n", "stream": "stdout"} for each in records)),
    "syslog in Elastic": lambda records: search_result(
        {"event": {"original": f"<14>Mar 15 09:00:09 gateway flows: {each}"}} for each in records
    ),
}
OF_OBJECTS = {
    "documents": lambda records: lines(*({"_index": "logs", "_source": each} for each in records)),
    "search result": search_result,
    "pretty search result": lambda records: search_result(records, 2),
    "pages of results": lambda records: "\n".join(search_result([each]) for each in records),
    "Splunk": lambda records: lines(*({"result": each} for each in records), {"lastrow": True}),
    "ClickHouse": lambda records: json.dumps({"meta": [{"name": "a", "type": "UInt8"}], "data": records}),
    "end to end": lambda records: "".join(map(json.dumps, records)),
}
TEXTS = ["aws", "fortigate", "fortigate, CEF", "pan-os, syslog", "nfdump 1.7.5 -q", "plain, one-way"]
TEXTS += ["zeek tsv", "eve flow", "azure, VNet"]
OBJECTS = ["elastic", "zeek json", "eve flow", "gcp", "pan-os, cloud", "security onion"]


def read(write, text):
    flows, (report,) = read_table([str(write(text))], ReadOptions())
    return flows, report


def assert_is_the_sample(flows, report):
    assert not report.error and not report.partial, report
    assert addresses.to_text(flows["src_ip"]).to_pylist() == ["10.0.0.5"]
    (flow,) = flows.to_pylist()
    assert [flow[name] for name in ("start", "duration", *COUNTS)] == [START, 2, 6, 1491, 4, 949]


@pytest.mark.parametrize("wrapper", OF_TEXT)
@pytest.mark.parametrize("name", TEXTS)
def test_lines_read_alike_in_any_wrapper(write, name, wrapper):
    assert_is_the_sample(*read(write, OF_TEXT[wrapper](DIALECTS[name][0].splitlines())))


@pytest.mark.parametrize("wrapper", OF_OBJECTS)
@pytest.mark.parametrize("name", OBJECTS)
def test_objects_read_alike_in_any_wrapper(write, name, wrapper):
    records = list(map(json.loads, DIALECTS[name][0].splitlines()))
    assert_is_the_sample(*read(write, OF_OBJECTS[wrapper](records)))


@pytest.mark.parametrize("name", ["aws", "fortigate", "pan-os, syslog", "zeek json"])
def test_other_programs_lines_are_counted_and_are_no_damage(write, name):
    other = "Mar 15 09:00:00 gateway sshd[5]: Accepted publickey for admin from 10.0.0.9 port 50022 ssh2\n"
    own = OF_TEXT["BSD syslog"](DIALECTS[name][0].splitlines())
    flows, report = read(write, other * 5 + own + other)
    assert_is_the_sample(flows, report)
    assert report.records_read == 6 + own.count("\n") and flows["row"][0].as_py() >= 6


@pytest.mark.parametrize(
    ("wrapper", "line"), [("BSD syslog", 2), ("CloudWatch CSV", 3), ("CloudWatch CLI", 7), ("Splunk", 2)]
)
def test_damage_inside_a_wrapper_is_located(convert, write, wrapper, line):
    whole = DIALECTS["pan-os, syslog"][0].splitlines()[1]
    records = [whole, whole[:150], whole.replace("49996", "50000"), whole.replace("49996", "50001")]
    result = convert(write(OF_TEXT[wrapper](records)))
    assert (result.status, result.pick("row")) == (4, [(1,), (3,), (4,)])
    assert f"1 damaged row (line {line}: cut short)" in result.stderr


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(documents, "MAX_LINE", 2000)
    monkeypatch.setattr(blocks, "PIECE_SIZE", 3000)
    monkeypatch.setattr(blocks, "BLOCK_PIECES", 2)


def ecs_documents(ports):
    return [ECS | {"source": ECS["source"] | {"port": port}, "tags": ['"hits": [', "}]"]} for port in ports]


@pytest.mark.parametrize("indent", [None, 1])
def test_a_document_is_read_a_part_at_a_time(write, little_memory, indent):
    ports = list(range(40000, 40300))
    flows, report = read(write, search_result(ecs_documents(ports), indent))
    assert (flows["src_port"].to_pylist(), report.skipped) == (ports, {})


def test_one_list_may_be_longer_than_any_record(write):
    ports = range(20000, 40000)
    tuples = [f"{EPOCH},{AZURE_ENDS.replace('49996', str(port))},T,O,A,E,6,1575,4,1005" for port in ports]
    text = azure(tuples, [])
    assert len(text) > blocks.MAX_LINE
    for spelling in (text, text.replace("category", "kind")):
        flows, report = read(write, spelling)
        assert (flows["src_port"].to_pylist(), report.skipped) == (list(ports), {})


def test_a_result_larger_than_the_sample_keeps_its_first_hit(write):
    ports = list(range(40000, 44000))
    flows, report = read(write, search_result(ecs_documents(ports), 1))
    assert (flows["src_port"].to_pylist(), report.skipped) == (ports, {})


@pytest.mark.parametrize("indent", [None, 1])
def test_damage_in_a_document_loses_only_what_is_near_it(write, little_memory, indent):
    chance, text = random.Random(0), search_result(ecs_documents(range(40000, 40060)), indent)
    for _ in range(25):
        at = chance.randrange(400, len(text))
        flows, report = read(write, text[:at] + chance.choice(['"', "]", "}", "{", ""]) + text[at + 2 :])
        assert len(flows) >= 57, (at, report)


def test_a_cut_document_says_so(convert, write):
    text = search_result([ZEEK, ZEEK | {"id.orig_p": 50000}])
    result = convert(write(text.removesuffix("]}}")))
    assert (result.status, len(result.flows)) == (4, 2)


def test_wrappers_past_the_limit_are_refused(convert, write):
    records = DIALECTS["fortigate, CEF"][0].splitlines()
    for _ in range(6):
        records = OF_TEXT["Docker"](records).splitlines()
    assert convert(write("\n".join(records))).status == 3


def test_a_wrapped_table_that_lacks_columns_names_its_own(convert, write):
    result = convert(write(search_result([{name: ECS[name] for name in ("source", "destination")}])))
    assert result.status == 3 and "missing columns: protocol. Columns found: source.ip" in result.stderr


@pytest.mark.parametrize("wrapper", ["BSD syslog", "Splunk"])
@pytest.mark.parametrize("second", ["fortigate", "zeek json"])
def test_a_second_tools_lines_are_not_passed_over_in_silence(convert, write, second, wrapper):
    records = [line for name in ("pan-os, syslog", second) for line in DIALECTS[name][0].splitlines()]
    result = convert(write(OF_TEXT[wrapper](records)))
    assert (result.status, len(result.flows)) == (4, 1) and "in another file" in result.stderr


def test_a_line_copied_from_a_web_page_is_read(write):
    first, *others = DIALECTS["aws"][0].splitlines()
    assert_is_the_sample(*read(write, as_csv([first.replace(" ", "\N{NO-BREAK SPACE}"), *others])))
