"""What each log's zeros, repeats and clocks mean."""

import os
from datetime import UTC, datetime, timedelta

import pytest

import flowguard
from flowguard.pipeline.coverage import NO_COUNTS, SAMPLED
from tests.exports import samples
from tests.exports.samples import (
    AZURE_ENDS,
    CLIENT,
    COUNTS,
    ENDS,
    EPOCH,
    SERVER,
    START,
    azure,
    fortigate,
    lines,
)

UNKNOWN = (None, None, None, None)
ONE_PACKET = (1, None, 0, 0)


def nsg(after, rest):
    return f"{EPOCH + after},{AZURE_ENDS},T,{rest}"


def gcp_firewall(disposition):
    connection = {"src_ip": CLIENT, "src_port": 49996, "dest_ip": SERVER, "dest_port": 80, "protocol": 6}
    payload = {"connection": connection, "disposition": disposition}
    return lines({"jsonPayload": payload, "timestamp": START.isoformat()})


def test_azures_periods_add_up_across_files(convert, write):
    first = write(azure([nsg(300, "O,A,C,10,1140,20,2280"), nsg(0, "O,A,B,,,,")]))
    second = write(azure([nsg(600, "O,A,C,0,0,0,0"), nsg(700, "O,A,E,1,114,2,228")]))
    for inputs in ([second, first], [first, second, write(first.read_text())]):
        result = convert(*inputs)
        assert result.pick("start", "duration", *COUNTS) == [(START, 700, 11, 1100, 22, 2200)]


def test_azure_counts_a_flow_between_two_machines_once(convert, write):
    tuples = [
        [nsg(0, f"{way},A,B,,,,"), nsg(end, f"{way},A,E,6,1575,4,1005")] for way, end in [("O", 2), ("I", 3)]
    ]
    assert convert(write(azure(*tuples))).pick(*COUNTS) == [(6, 1491, 4, 949)]


@pytest.mark.parametrize(
    ("text", "counts"),
    [
        (azure([nsg(0, "I,D,B,,,,")]), ONE_PACKET),
        (azure([nsg(0, "I,D")]), ONE_PACKET),
        (azure([f"{EPOCH}000,{AZURE_ENDS},6,I,D,NX,0,0,0,0"], vnet=True), ONE_PACKET),
        (fortigate(action='"deny"', duration=2, sentbyte=0, rcvdbyte=0, sentpkt=0, rcvdpkt=None), ONE_PACKET),
        (samples.pan_os("TRAFFIC,drop", "0,0,0,1").replace(",6,4,", ",1,0,"), ONE_PACKET),
        (gcp_firewall("DENIED"), ONE_PACKET),
        (gcp_firewall("ALLOWED"), UNKNOWN),
        (azure([nsg(0, "I,A")]), UNKNOWN),
        (azure([nsg(0, "I,A,B,,,,")]), UNKNOWN),
        (fortigate(logid='"0000000015"', sentbyte=0, rcvdbyte=0, sentpkt=0, rcvdpkt=0), UNKNOWN),
    ],
    ids=range(10),
)
def test_a_denial_is_one_packet_and_a_mere_start_is_uncounted(convert, write, text, counts):
    result = convert(write(text))
    assert result.pick("start", *ENDS, *COUNTS) == [(START, CLIENT, 49996, SERVER, 80, *counts)]
    assert result.status == 0 and "impossible" not in result.stderr


def test_a_quiet_hour_of_azures_is_no_error(convert, write):
    assert convert(write(azure([], [])), write(azure([nsg(0, "I,D")]))).status == 0


def aws(status):
    return f"2 123456789010 eni-1 - - - - - - - {EPOCH} {EPOCH + 60} - {status}\n"


def test_an_idle_interface_of_awss_is_no_error_unless_it_is_all(convert, write):
    idle, busy = write(aws("NODATA")), samples.DIALECTS["aws"][0]
    assert (convert(idle, write(busy)).status, convert(idle).status) == (0, 3)
    assert "SKIPDATA" in convert(write(aws("SKIPDATA") + busy)).stderr


def test_each_product_in_an_elastic_index_keeps_its_meaning(convert, write):
    def document(port, sent, received=None, after=0, **own):
        event = {"start": (START + timedelta(seconds=after)).isoformat(), "duration": after * 10**9}
        counts = dict(zip(("packets", "bytes"), received or (), strict=False))
        return own | {
            "event": event | own.get("event", {}),
            "source": {"ip": CLIENT, "port": port, "packets": sent[0], "bytes": sent[1]},
            "destination": {"ip": SERVER, "port": 80} | counts,
            "network": {"transport": "tcp"},
        }

    forti = {"firewall": {"type": "traffic", "sessionid": "7"}}
    documents = [
        document(50001, (3, 300), (2, 200), 120, fortinet=forti, event={"code": "0000000020"}),
        document(50001, (6, 1491), (4, 949), 180, fortinet=forti, event={"code": "0000000013"}),
        document(50001, (1, 70), fortinet={"firewall": {"type": "utm"}}),
        document(50002, (3, 400), (1, 74), panw={"panos": {"sub_type": "start"}}),
        document(50002, (6, 1575), (4, 1005), panw={"panos": {"sub_type": "end"}}),
        document(50003, (6, 1251), gcp={"vpcflow": {"reporter": "SRC"}}),
        document(50003, (6, 1251), gcp={"vpcflow": {"reporter": "DEST"}}),
        document(50004, (6, 1491), (4, 949)),
    ]
    result = convert(write(lines(*({"_source": each} for each in documents))))
    assert result.pick("start", "src_port", *COUNTS) == [
        (START, 50001, 6, 1491, 4, 949),
        (START, 50002, 6, 1491, 4, 949),
        (START, 50003, 6, 1491, 0, 0),
        (START, 50004, 6, 1491, 4, 949),
    ]
    assert "sampled" in result.stderr


def test_a_grouped_port_is_no_fraction(convert, write):
    assert convert(write(samples.DIALECTS["kibana"][0].replace("49,996", "50,000"))).pick("src_port") == [
        (50000,)
    ]


def test_fortigates_reports_of_one_session_count_once(convert, write):
    def report(logid, duration, late, packets):
        counts = dict.fromkeys(["sentpkt", "rcvdpkt"], packets)
        counts |= dict.fromkeys(["sentbyte", "rcvdbyte"], packets and packets * 100)
        return fortigate(logid=f'"00000000{logid}"', eventtime=EPOCH + late, duration=duration, **counts)

    so_far = (
        report(15, 0, 0, 0) + report(20, 120, 121, 10) + report(20, 240, 240, 20) + report(11, None, 9, None)
    )
    assert convert(write(so_far)).pick("duration", *COUNTS) == [(240, 20, 2000, 20, 2000)]
    whole = convert(write(so_far), write(report(13, 300, 301, 25)))
    assert whole.pick("duration", *COUNTS) == [(300, 25, 2500, 25, 2500)]


def test_quoted_text_cannot_pass_for_a_field(convert, write):
    line = r'note="a \" srcip=203.0.113.9 dstport=1 " ' + fortigate().rstrip() + " url=/x?a=1 srcport=2\n"
    assert convert(write(line)).pick(*ENDS) == [(CLIENT, 49996, SERVER, 80)]


def test_fortigate_names_the_server_behind_a_forwarded_port(convert, write):
    result = convert(write(fortigate() + fortigate(srcport=50000, tranip="10.0.9.9", tranport=8080)))
    assert result.pick("dst_ip", "dst_port") == [(SERVER, 80), ("10.0.9.9", 8080)]


@pytest.mark.parametrize(
    "text",
    [
        fortigate(proto=1, srcport=None, dstport=None, service='"PING"'),
        samples.pan_os().replace("web-browsing", "ping").replace("49996,80", "0,0").replace("tcp,", "icmp,"),
    ],
    ids=["fortigate", "pan-os"],
)
def test_a_ping_is_an_echo_request(convert, write, text):
    assert convert(write(text)).pick("protocol", "src_port", "dst_port") == [(1, 8, 0)]


def test_a_fortigate_log_may_start_with_other_events(convert, write):
    event = 'date=2024-03-15 time=11:00:00 logid="0100032001" type="event" subtype="system" user="admin"\n'
    result = convert(write(event * 12_000 + fortigate()))
    assert (result.status, result.pick("row", *COUNTS)) == (0, [(12_001, 6, 1491, 4, 949)])


def filter_log(action, packet, time="Mar 15 09:00:01"):
    return f"{time} gateway filterlog[411]: 9,,,1000000103,em0,match,{action},in,{packet}\n"


SYN = f"4,0x0,,64,77,0,DF,6,tcp,60,{CLIENT},{SERVER},2222,50000,0,SEW,12345,,64240,,mss;sackOK"


@pytest.mark.parametrize(
    ("action", "packet", "flow"),
    [
        ("block", SYN, (CLIENT, 2222, SERVER, 50000, 1, 60, 0, 0, 0xC2)),
        ("pass", SYN, (CLIENT, 2222, SERVER, 50000, *UNKNOWN, 0xC2)),
        (
            "block",
            "6,0x00,0x00000,64,UDP,17,48,2001:db8::1,2001:db8::2,40000,53,48",
            ("2001:db8::1", 40000, "2001:db8::2", 53, 1, 88, 0, 0, 0),
        ),
        (
            "block",
            f"4,0x0,,64,77,0,none,1,icmp,84,{CLIENT},{SERVER},request,4242,1",
            (CLIENT, 8, SERVER, 0, 1, 84, 0, 0, 0),
        ),
        (
            "block",
            f"4,0xc0,,1,77,0,none,2,igmp,36,{CLIENT},224.0.0.1,datalength=12",
            (CLIENT, 0, "224.0.0.1", 0, 1, 36, 0, 0, 0),
        ),
        (
            "block",
            f"4,0x0,,56,77,0,none,132,sctp,52,{CLIENT},{SERVER},datalength=32",
            (CLIENT, None, SERVER, None, 1, 52, 0, 0, 0),
        ),
    ],
    ids=range(6),
)
def test_pfsenses_layouts(convert, write, action, packet, flow):
    result = convert(write(filter_log(action, packet, "2024-03-15T10:00:01+01:00")))
    assert result.pick("start", *ENDS, *COUNTS, "src_flags") == [(START, *flow)]
    assert result.status == 0 and "impossible" not in result.stderr


def test_a_time_without_a_year_lies_before_the_files_last_change(convert, write):
    path = write(
        filter_log("block", SYN, "Dec 31 23:00:00") + filter_log("block", SYN, "Jan  1 09:00:00.250")
    )
    os.utime(path, (EPOCH, EPOCH))
    result = convert(path, "--timezone", "+01:00")
    new_year = datetime(2024, 1, 1, tzinfo=UTC)
    assert result.pick("start") == [(new_year + timedelta(hours=hours),) for hours in (-2, 8)]
    assert "no year" in result.stderr


def test_windows_firewall(convert, write):
    text = (
        "#Version: 1.5\n#Time Format: Local\n#Fields: date time action protocol src-ip dst-ip "
        "src-port dst-port size tcpflags tcpsyn tcpack tcpwin icmptype icmpcode info path\n\n"
        f"2024-03-15 10:00:01 DROP TCP {CLIENT} {SERVER} 49996 445 52 S 1234 0 64240 - - - RECEIVE\n"
        f"2024-03-15 10:00:01 ALLOW TCP {CLIENT} {SERVER} 49997 80 0 - 0 0 0 - - - SEND\n"
    )
    result = convert(write(text), "--timezone", "Europe/Paris")
    assert result.pick("start", "dst_port", *COUNTS) == [(START, 445, 1, 52, 0, 0), (START, 80, *UNKNOWN)]


def test_an_ambiguous_zone_needs_the_option(convert, write):
    path = write(samples.DIALECTS["splunk"][0].replace("02:00:01.000 PDT", "17:00:01.000 CST"))
    assert "--timezone" in convert(path).stderr
    assert convert(path, "--timezone", "Asia/Shanghai").pick("start") == [(START,)]


DENIED = {"action": '"deny"', "duration": 0, "sentbyte": 0, "rcvdbyte": 0, "sentpkt": 0, "rcvdpkt": None}


def test_a_blocked_scan_is_found_and_given_no_size(cli, write):
    probes = (
        fortigate(dstport=port, eventtime=EPOCH * 10**9 + port * 10**7, **DENIED) for port in range(1, 400)
    )
    (incident,) = cli("scan", write("".join(probes)), "--format", "json").json()["incidents"]
    assert (incident["verdict"], incident["bytes"]) == ("scan", None)
    assert "byte" not in str(incident["reasons"])


def test_a_late_denial_leaves_a_sessions_bytes(convert, write):
    result = convert(write(fortigate() + fortigate(sessionid=8, eventtime=EPOCH + 20, **DENIED)))
    assert result.pick(*COUNTS) == [(7, 1491, 4, 949)]


def hubble(second, l4, back=False, kind="L3_L4"):
    ends = dict(zip(("source", "destination"), (SERVER, CLIENT) if back else (CLIENT, SERVER), strict=True))
    time = f"2024-03-15T09:00:0{second}.000000000Z"
    flow = {"time": time, "verdict": "FORWARDED", "IP": ends | {"ipVersion": "IPv4"}, "l4": l4, "Type": kind}
    return {"flow": flow, "node_name": "node-1", "time": time}


def segment(source, destination, *flags):
    return {
        "TCP": {"source_port": source, "destination_port": destination, "flags": dict.fromkeys(flags, True)}
    }


HUBBLE = lines(
    hubble(1, segment(49996, 80, "SYN")),
    hubble(1, segment(80, 49996, "SYN", "ACK"), back=True),
    {"lost_events": {"num_events_lost": 1}},
    hubble(2, segment(49996, 80), kind="L7"),
    hubble(3, segment(49996, 80, "FIN", "ACK")),
    hubble(4, segment(49997, 81, "SYN")),
    hubble(5, {"ICMPv4": {"type": 8}}),
    hubble(5, {"ICMPv4": {}}, back=True),
)


def test_hubbles_events_make_flows_without_counts(convert, write):
    result = convert(write(HUBBLE))
    assert result.pick("protocol", "src_port", "dst_port", "duration", *COUNTS, "src_flags", "dst_flags") == [
        (6, 49996, 80, 2, *UNKNOWN, 0x13, 0x12),
        (6, 49997, 81, None, None, None, 0, 0, 0x02, 0),
        (1, 8, 0, None, *UNKNOWN, 0, 0),
    ]


def test_an_unanswered_scan_is_found_without_counts(write):
    probes = (hubble(1 + port // 100, segment(49996, port, "SYN")) for port in range(1, 400))
    (incident,) = flowguard.scan(write(lines(*probes))).incidents
    assert incident.verdict == "scan"


def test_hubbles_other_protocols_are_no_echo_replies(convert, write):
    tunnel = hubble(2, {})
    tunnel["flow"]["Summary"] = "IPv4"
    result = convert(write(lines(hubble(1, {"VRRP": {"type": 1}}), tunnel)))
    assert result.pick("src_ip", "protocol") == [(CLIENT, 112), (CLIENT, None)]


NETFILTER = (
    f"2024-03-15T09:00:01+00:00 host kernel: [UFW ALLOW] IN=eth0 OUT= SRC={CLIENT} DST={SERVER} LEN=60 "
    "ID=1 DF PROTO=TCP SPT=49996 DPT=80 WINDOW=64240 RES=0x00 SYN URGP=0\n"
)
WHO_AND_WHEN = f"time,src_ip,src_port,dst_ip,dst_port,protocol\n{EPOCH},{CLIENT},49996,{SERVER},80,tcp\n"


@pytest.mark.parametrize("text", [NETFILTER, WHO_AND_WHEN], ids=["netfilter", "table"])
def test_any_log_without_counts_is_read_as_far_as_it_goes(convert, write, text):
    result = convert(write(text))
    assert result.pick("start", *ENDS, *COUNTS) == [(START, CLIENT, 49996, SERVER, 80, *UNKNOWN)]
    assert "--mapping" in result.stderr


@pytest.mark.parametrize(
    ("text", "limit"),
    [(HUBBLE, NO_COUNTS), (WHO_AND_WHEN, NO_COUNTS), (lines(*samples.gcp()), SAMPLED)],
    ids=["hubble", "table", "gcp"],
)
def test_the_headline_has_the_limit(write, text, limit):
    assert limit in flowguard.scan(write(text)).headline


def test_akvorado(convert, write):
    header = "TimeReceived,SamplingRate,ExporterAddress,SrcAddr,DstAddr,Proto,SrcPort,DstPort,Bytes,Packets\n"
    rows = (
        f'"2024-03-15 09:00:0{second}",100,"::ffff:10.0.0.{second}",'
        f'"::ffff:{CLIENT}","::ffff:{SERVER}",6,49996,80,1491,6\n'
        for second in (1, 2)
    )
    result = convert(write(header + "".join(rows)))
    assert result.pick("start", *ENDS, *COUNTS) == [(START, CLIENT, 49996, SERVER, 80, 6, 1491, 0, 0)]
    assert "1 packet in 100" in result.stderr


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        (
            '"No.","Time","Source","Destination","Protocol","Port"\n"1","0.0","10.0.0.1","10.0.0.2","TCP","80"\n',
            "capture",
        ),
        ("No.     Time           Source       Destination    Protocol Length Info\n", "capture"),
        ('[{"_index": "packets", "_source": {"layers": {"frame": {"frame.len": "60"}}}}]', "capture"),
        ("09:00:01.000000 IP 10.0.0.5.49996 > 192.0.2.7.80: Flags [S], length 0\n", "tcpdump"),
        (
            "Mar 15 09:00:01 fw %ASA-6-302014: Teardown TCP connection 1 for a:10.0.0.5/1 to b:10.0.0.6/2\n",
            "NSEL",
        ),
        (
            "Mar 15 09:00:01.000: ns/a:49996 (ID:1) -> ns/b:80 (ID:2) to-stack FORWARDED (TCP Flags: SYN)\n",
            "jsonpb",
        ),
        (f"2024-03-15T09:00:01.000Z eni-1 {CLIENT} {SERVER} 49996 80 6 1491\n", "describe-flow-logs"),
        ('{"results": [[{"field": "@message", "value": "2 1 eni-1 - -"}]]}', "Logs Insights"),
        (f"{len(fortigate()) + 4} <189>{fortigate().strip()}" * 2, "no line breaks"),
    ],
    ids=range(9),
)
def test_what_is_known_and_unreadable_is_named(convert, write, text, advice):
    result = convert(write(text))
    assert (result.status, result.stderr.count("\n")) == (3, 1) and advice in result.stderr


def test_a_tuple_in_no_known_layout_is_damage(convert, write):
    result = convert(write(azure([nsg(0, "I,D"), "something else"])))
    assert (result.status, len(result.flows)) == (4, 1)
