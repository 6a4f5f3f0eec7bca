import csv
import io
import ipaddress
import json
import re
from datetime import datetime
from importlib.resources import files

import pytest
from jsonschema import Draft202012Validator
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema

from flowguard.protocols.registry import COLUMNS
from flowguard.reports.formats import FORMATS
from flowguard.reports.records import PROTOCOL_FIELDS
from flowguard.reports.text import printable
from tests.reports import scored
from tests.reports.scored import DETAILED, HOSTILE, flows, records, rendered, result_of, saying

OWN_SCHEMA = json.loads((files("flowguard.reports") / "records.schema.json").read_text())
ECS_TYPES = {
    "ip": lambda value: ipaddress.ip_address(value),
    "date": lambda value: datetime.fromisoformat(value).tzinfo,
    "long": lambda value: type(value) is int,
    "float": lambda value: type(value) in (int, float),
}


@pytest.fixture(scope="module", params=[scored.varied, scored.benchmark_rows])
def result(request):
    return result_of(request.param(), keep_all=True)


@pytest.fixture(scope="module")
def hostile():
    """One incident per name, so that the name is in both kinds of record."""
    tables = [
        flows(1, "botnet", f"10.0.0.{at}", f"10.1.{at}.1", 80, at=at, application=name, **saying(name))
        for at, name in enumerate(HOSTILE)
    ]
    return result_of(scored.together(*tables), path=HOSTILE[1] + "\udcff")


def both(result, format):
    found = records(result, format) + records(result, format, incidents=True)
    assert len(found) == result.findings.flows + len(result.incidents)
    return found


def cef_events(text):
    """Parsed by the rules of the standard: bars split the header, and unescaped `key=` the extension."""
    for line in text.removesuffix("\n").split("\n"):
        header = re.match(r"((?:\\.|[^\\|])*\|){7}", line)
        parts = re.split(r"(?:^| )(\w+)=", line[header.end() :])
        assert len(set(parts[1::2])) == len(parts[1::2])
        assert not any("=" in re.sub(r"\\.", "", value) for value in parts[2::2])
        yield (
            header[0],
            {
                key: re.sub(r"\\(.)", r"\1", value)
                for key, value in zip(parts[1::2], parts[2::2], strict=True)
            },
        )


def leaves(value, path=""):
    if isinstance(value, dict):
        for name, member in value.items():
            yield from leaves(member, f"{path}.{name}" if path else name)
    else:
        yield path, value


def test_own_records_follow_their_schema(result):
    Draft202012Validator.check_schema(OWN_SCHEMA)
    document = json.loads(rendered(result, "json"))
    for record in [document, *both(result, "jsonl")]:
        Draft202012Validator(OWN_SCHEMA).validate(record)
    for kind, record in {
        "document": document,
        **{kind: document[f"{kind}s"][0] for kind in ("flow", "incident", "input")},
    }.items():
        from_protocols = set(PROTOCOL_FIELDS) if kind == "flow" else set()
        only_with_state = {"state"} if kind == "document" else set()
        assert set(record) | only_with_state == set(OWN_SCHEMA["$defs"][kind]["properties"]) | from_protocols
    assert document["flows"] == records(result)
    assert json.loads(rendered(result, "json", incidents=True)) == document | {"flows": []}


def test_a_flow_record_has_the_flows_own_values():
    (record,) = records(
        result_of(flows(1, "web", "128.232.110.120", "66.35.250.204", 80, src_port=34855, row=7))
    )
    assert record | {"incident": None, "event_id": None} == {
        **dict.fromkeys(column.name for column in COLUMNS if column.reported),
        **{"input": "office.pcap", "row": 7, "start": "2024-06-01T12:00:00.000000Z", "protocol": 6},
        **{"src_ip": "128.232.110.120", "src_port": 34855, "dst_ip": "66.35.250.204", "dst_port": 80},
        **scored.TALK,
        **{"verdict": "web", "score": 0.97, "community_id": "1:LQU9qZlK+B5F3KDmev6m5PMibrg="},
        **dict.fromkeys(["application", "hostname", "incident", "event_id", "allowed_by"]),
    }


def test_csv_and_the_data_frame_say_what_json_says(result):
    rows = list(csv.DictReader(io.StringIO(rendered(result, "csv"))))
    for row, record in zip(rows, records(result), strict=True):
        expected = {name: "" if value is None else str(value) for name, value in record.items()}
        hostile = {name: "" for name, value in record.items() if value in HOSTILE}
        assert row | hostile == expected | hostile
    assert result.flows["event_id"].tolist() == [row["event_id"] for row in rows]


def test_eve_follows_suricatas_schema(result, shared_data):
    schema = json.loads((shared_data / "formats/schemas/suricata-eve-8.0.6.schema.json").read_text())
    validator = Draft202012Validator(schema)
    for event in both(result, "eve"):
        validator.validate(event)


def test_ecs_uses_only_ecs_fields_with_their_types(result, shared_data):
    with (shared_data / "formats/schemas/ecs-9.4.0-fields.csv").open() as file:
        fields = {row["Field"]: row for row in csv.DictReader(file)}
    for name, value in (leaf for event in both(result, "ecs") for leaf in leaves(event)):
        field = {"Type": "keyword", "Normalization": ""} if name.startswith("labels.") else fields[name]
        assert isinstance(value, list) == (field["Normalization"] == "array"), name
        check = ECS_TYPES.get(field["Type"], lambda value: isinstance(value, str))
        assert all(map(check, value if isinstance(value, list) else [value])), name


def test_ocsf_is_a_valid_detection_finding(result):
    schema = OcsfJsonSchemaEmbedded(get_ocsf_schema(version="1.3.0")).get_class_schema(
        "detection_finding", []
    )
    validator = Draft202012Validator(schema)
    for event in both(result, "ocsf"):
        validator.validate(event)


@pytest.mark.parametrize("incidents", [False, True])
def test_each_siem_format_counts_bytes_its_own_way_round(incidents):
    result = result_of(flows(1, "web", "10.0.0.5", "10.0.0.9", 80, src_bytes=111, dst_bytes=999))
    (ecs,), (ocsf,), (eve,) = (records(result, format, incidents) for format in ("ecs", "ocsf", "eve"))
    ((header, cef),) = cef_events(rendered(result, "cef", incidents))
    evidence = ocsf["evidences"][0]
    assert (ecs["source"]["bytes"], ecs["destination"]["bytes"]) == (111, 999)
    assert (evidence["data"]["traffic"]["bytes_out"], evidence["data"]["traffic"]["bytes_in"]) == (111, 999)
    assert (eve["flow"]["bytes_toserver"], eve["flow"]["bytes_toclient"]) == (111, 999)
    assert (cef["in"], cef["out"]) == ("111", "999")
    assert header.endswith("|web|Web attack|5|")
    assert eve["alert"]["metadata"]["score"] == ["0.97"]
    community = {
        ecs["network"]["community_id"],
        evidence["connection_info"]["uid"],
        eve["community_id"],
        cef["cs1"],
    }
    assert community == {records(result)[0]["community_id"]}
    ids = {
        ecs["event"]["id"],
        ocsf["metadata"]["uid"],
        *eve["alert"]["metadata"]["event_id"],
        cef["externalId"],
    }
    assert ids == {records(result, incidents=incidents)[0]["event_id"]}


@pytest.mark.parametrize("incidents", [False, True])
def test_each_siem_format_has_the_details_under_its_own_names(incidents):
    result = result_of(flows(2, "web", "10.0.0.5", "10.0.0.9", 80, **DETAILED))
    ecs, ocsf, eve = (records(result, format, incidents)[0] for format in ("ecs", "ocsf", "eve"))
    cef = next(cef_events(rendered(result, "cef", incidents)))[1]
    events = [dict(leaves(event)) for event in (ecs, ocsf["evidences"][0], eve, cef)]
    for name, places in {
        "http_path": "url.path url.path http.url request",
        "http_status": "http.response.status_code data.http_response.code http.status cn1",
        "tls_ja3": "tls.client.ja3 data.tls.ja3_hash.value tls.ja3.hash cs5",
        "user": "user.name user.name alert.metadata.user duser",
        "src_name": "source.domain src_endpoint.name alert.metadata.src_name shost",
        "smb_share": "labels.smb_share data.smb_share smb.share flowguardSmbShare",
    }.items():
        value = DETAILED[name]
        for event, place in zip(events, places.split(), strict=True):
            assert event[place] in (value, [value], str(value))


def test_an_incident_has_the_details_on_which_its_flows_agree():
    details = {"http_path": ["/a", "/b", "/a"], "http_method": ["GET", None, "GET"]}
    result = result_of(flows(3, "web", "10.0.0.5", "10.0.0.9", 80, **details))
    assert records(result, incidents=True)[0]["details"] == {"http_method": "GET"}


def test_a_cef_detail_keeps_to_the_standard_s_length():
    result = result_of(flows(1, "web", "10.0.0.5", "10.0.0.9", 80, http_path="=" * 4000))
    assert next(cef_events(rendered(result, "cef")))[1]["request"] == "=" * 1023


def test_with_all_flows_only_the_flagged_are_alerts(result):
    flagged = [record["verdict"] != "benign" for record in records(result)]
    assert [
        event["event_type"] == "alert" and "alert" in event for event in records(result, "eve")
    ] == flagged
    assert [event["event"]["kind"] == "alert" for event in records(result, "ecs")] == flagged


def test_event_ids_are_distinct_and_outlast_a_move_or_another_verdict(result):
    ids = [record["event_id"] for record in both(result, "jsonl")]
    assert len(set(ids)) == len(ids)
    here, there = (
        result_of(scored.port_scan()),
        result_of(scored.port_scan(verdict="dos"), path="moved/x.pcap"),
    )
    assert here.flows["event_id"].equals(there.flows["event_id"])


def test_untimed_rows_of_different_files_have_different_ids():
    one, other = (result_of(scored.benchmark_rows(), path=path) for path in ("monday.csv", "tuesday.csv"))
    for incidents in (False, True):
        ids = [{record["event_id"] for record in records(each, incidents=incidents)} for each in (one, other)]
        assert not ids[0] & ids[1]


@pytest.mark.parametrize("incidents", [False, True])
def test_a_clean_result_is_well_formed(incidents):
    clean = result_of(flows(5, "benign", "10.0.0.5", "10.0.0.9", 80))
    lines = {format: rendered(clean, format, incidents).splitlines() for format in FORMATS}
    assert [len(lines[format]) for format in ("jsonl", "ecs", "ocsf", "eve", "cef", "csv")] == [
        0,
        0,
        0,
        0,
        0,
        1,
    ]
    assert json.loads("".join(lines["json"]))["inputs"][0]["flows"] == 5
    assert clean.flows.empty and "verdict" in clean.flows


@pytest.mark.parametrize("incidents", [False, True])
@pytest.mark.parametrize("format", FORMATS)
def test_no_format_carries_a_control_character(hostile, format, incidents):
    assert rendered(hostile, format, incidents).replace("\n", "").isprintable()


@pytest.mark.parametrize("incidents", [False, True])
def test_hostile_names_stay_text(hostile, incidents):
    def lines(format):
        return records(hostile, format, incidents)

    assert [event["destination"]["domain"] for event in lines("ecs")] == HOSTILE
    assert [event["evidences"][0]["data"]["hostname"] for event in lines("ocsf")] == HOSTILE
    assert [event["alert"]["metadata"]["hostname"][0] for event in lines("eve")] == HOSTILE
    assert [
        record["hostnames"][0] if incidents else record["hostname"] for record in lines("jsonl")
    ] == HOSTILE

    cef = [extension for _, extension in cef_events(rendered(hostile, "cef", incidents))]
    assert [(event["src"], event["dhost"]) for event in cef] == [
        (f"10.0.0.{at}", printable(name)) for at, name in enumerate(HOSTILE)
    ]
    text = rendered(hostile, "csv", incidents)
    assert len(list(csv.DictReader(io.StringIO(text), strict=True))) == len(HOSTILE)
    for separator in ",;":
        cells = [cell for row in csv.reader(io.StringIO(text), delimiter=separator) for cell in row]
        assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells)


@pytest.mark.parametrize("incidents", [False, True])
@pytest.mark.parametrize("name", [column.name for column in COLUMNS if column.reported and column.is_text])
def test_each_reported_text_is_in_every_format_and_stays_text(name, incidents):
    tables = [
        flows(1, "botnet", f"10.0.0.{at}", f"10.1.{at}.1", 80, at=at, **{name: text})
        for at, text in enumerate(HOSTILE)
    ]
    result = result_of(scored.together(*tables))
    for format in ("jsonl", "ecs", "ocsf", "eve"):
        for text, line in zip(HOSTILE, rendered(result, format, incidents).splitlines(), strict=True):
            assert json.dumps(text) in json.dumps(json.loads(line))
    for text, (_, event) in zip(HOSTILE, cef_events(rendered(result, "cef", incidents)), strict=True):
        assert printable(text) in event.values()


@pytest.mark.parametrize("character", ["\x00", "\x1f", '"', "\\", "\x7f", "\x9b", "\u202e"])
def test_one_unsafe_character_among_plain_names_is_escaped(character):
    names = ["a.example", None, f"b{character}.example", "c.example"]
    result = result_of(flows(4, "botnet", "10.0.0.5", "10.0.0.9", 80, hostname=names))
    assert json.dumps(names[2]) in rendered(result, "jsonl")
    assert [record["hostname"] for record in records(result)] == names


def test_a_class_name_cannot_break_a_cef_header():
    ((header, _),) = cef_events(rendered(result_of(flows(1, "a|b\\", "10.0.0.5", "10.0.0.9", 80)), "cef"))
    assert header.endswith(r"|a\|b\\|a\|b\\|5|")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "damage",
    [
        {"start": [-(10**15), 0, 253_402_300_799 * 10**6], "duration": 1e8},
        {"duration": [float("inf"), -5, 1e300], "src_bytes": 2**62},
        {"src_ip": None, "protocol": None, "src_port": None, "src_bytes": None, "duration": None},
    ],
)
def test_absurd_or_missing_values_are_written_in_every_format(damage):
    result = result_of(flows(3, "dos", "10.0.0.5", "10.0.0.9", 80, **damage))
    for incidents in (False, True):
        texts = {format: rendered(result, format, incidents) for format in FORMATS}
        assert all(texts.values())
        del texts["html"]  # its script has these words
        assert not re.search(r"\b(inf|nan|infinity)\b", "".join(texts.values()), re.I)
