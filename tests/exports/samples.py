"""One web request and its reply, as each tool would export it: 6 and 4 packets, 1491 and 949 IP bytes."""

import json
from datetime import UTC, datetime

CLIENT, SERVER = "10.0.0.5", "192.0.2.7"
START = datetime(2024, 3, 15, 9, 0, 1, tzinfo=UTC)
EPOCH = int(START.timestamp())
COUNTS = ("src_packets", "src_bytes", "dst_packets", "dst_bytes")
ENDS = ("src_ip", "src_port", "dst_ip", "dst_port")


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def one_way(*records):
    """A table of (seconds after START, duration, "ip:port", "ip:port", protocol, flags, packets, bytes)."""
    text = "start,duration,src_ip,src_port,dst_ip,dst_port,protocol,flags,packets,bytes\n"
    for start, duration, src, dst, *rest in records:
        text += (
            ",".join(map(str, [EPOCH + start, duration, *src.rsplit(":", 1), *dst.rsplit(":", 1), *rest]))
            + "\n"
        )
    return text


ASK, ANSWER = f"{CLIENT}:49996", f"{SERVER}:80"
_PADDING = ",0" * 33
NFDUMP_HEADER = (
    "ts,te,td,sa,da,sp,dp,pr,flg,fwd,stos,ipkt,ibyt,opkt,obyt" + "".join(f",x{n}" for n in range(33)) + "\n"
)
_TIMES = "2024-03-15 09:00:01,2024-03-15 09:00:03,2.000"
NFDUMP_ROWS = (
    f"{_TIMES},{SERVER},{CLIENT},80,49996,TCP,...AP.SF,0,0,4,949,0,0{_PADDING}\n"
    f"{_TIMES},{CLIENT},{SERVER},49996,80,TCP,...AP.SF,0,0,6,1491,0,0{_PADDING}\n"
)
NFDUMP_FOOTER = "Summary\nflows,bytes,packets,avg_bps,avg_pps,avg_bpp\n2,2440,10,9760,5,244\n"
_NFDUMP_JSON = [
    {
        "first": "2024-03-15T09:00:01.000",
        "last": "2024-03-15T09:00:03.000",
        "proto": 6,
        "tcp_flags": "...AP.SF",
    }
    | dict(
        zip(("src4_addr", "dst4_addr", "src_port", "dst_port", "in_packets", "in_bytes"), ends, strict=True)
    )
    for ends in [(CLIENT, SERVER, 49996, 80, 6, 1491), (SERVER, CLIENT, 80, 49996, 4, 949)]
]
ZEEK = {"ts": float(EPOCH), "uid": "C1", "id.orig_h": CLIENT, "id.orig_p": 49996, "id.resp_h": SERVER}
ZEEK |= {"id.resp_p": 80, "proto": "tcp", "duration": 2.0, "orig_bytes": 1171, "history": "ShADadFf"}
ZEEK |= {"orig_pkts": 6, "orig_ip_bytes": 1491, "resp_pkts": 4, "resp_ip_bytes": 949}
_EVE = {
    "timestamp": "2024-03-15T11:09:00.000000+0200",
    "src_ip": CLIENT,
    "src_port": 49996,
    "dest_ip": SERVER,
}
_EVE |= {"dest_port": 80, "proto": "TCP"}
_EVE_TIMES = {"start": "2024-03-15T11:00:01.000000+0200", "end": "2024-03-15T11:00:03.000000+0200"}
_EVE_COUNTS = {"pkts_toserver": 6, "pkts_toclient": 4, "bytes_toserver": 1575, "bytes_toclient": 1005}
EVE_ALERT = _EVE | {"event_type": "alert", "flow": _EVE_COUNTS}
EVE_FLOW = _EVE | {"event_type": "flow", "flow": _EVE_COUNTS | _EVE_TIMES}
EVE_FLOW["tcp"] = {"tcp_flags": "1b", "tcp_flags_ts": "1b", "tcp_flags_tc": "1b"}
_NETFLOW = _EVE | {"event_type": "netflow", "tcp": {"tcp_flags": "1b"}}
_BACK = {"src_ip": SERVER, "src_port": 80, "dest_ip": CLIENT, "dest_port": 49996}
EVE_NETFLOWS = [
    _NETFLOW | {"netflow": {"pkts": 6, "bytes": 1575} | _EVE_TIMES},
    _NETFLOW | _BACK | {"netflow": {"pkts": 4, "bytes": 1005} | _EVE_TIMES},
]
_GOFLOW = {"time_flow_start_ns": EPOCH * 10**9, "time_flow_end_ns": (EPOCH + 2) * 10**9, "proto": "TCP"}
GOFLOW = [
    _GOFLOW
    | {"sampling_rate": 0, "tcp_flags": 27}
    | dict(zip(("src_addr", "dst_addr", "src_port", "dst_port", "packets", "bytes"), ends, strict=True))
    for ends in [(CLIENT, SERVER, 49996, 80, 6, 1491), (SERVER, CLIENT, 80, 49996, 4, 949)]
]
_NFSTREAM = (
    "src_ip,src_port,dst_ip,dst_port,protocol,bidirectional_first_seen_ms,bidirectional_duration_ms,"
    f"src2dst_packets,src2dst_bytes,dst2src_packets,dst2src_bytes,src2dst_min_ps\n{CLIENT},49996,{SERVER},80,6,"
    f"{EPOCH}000,2000,"
)
_AWS = (
    f"2 123456789010 eni-1 {CLIENT} {SERVER} 49996 80 6 6 1491 {EPOCH} {EPOCH + 2} ACCEPT OK\n"
    f"2 123456789010 eni-1 - - - - - - - {EPOCH} {EPOCH + 2} - NODATA\n"
    f"2 123456789010 eni-1 {SERVER} {CLIENT} 80 49996 6 4 949 {EPOCH} {EPOCH + 2} ACCEPT OK"
)


def fortigate(**changes):
    """A session's last log. A change to None leaves the key out."""
    pairs = {"date": "2024-03-15", "time": "11:00:03", "devid": '"FG1"', "logid": '"0000000013"'}
    pairs |= {"type": '"traffic"', "subtype": '"forward"', "eventtime": (EPOCH + 2) * 10**9, "tz": '"+0200"'}
    pairs |= {"srcip": CLIENT, "srcport": 49996, "dstip": SERVER, "dstport": 80, "sessionid": 7, "proto": 6}
    pairs |= {"action": '"close"', "dstcountry": '"Costa Rica"', "transport": 61000, "duration": 2}
    pairs |= {"sentbyte": 1491, "rcvdbyte": 949, "sentpkt": 6, "rcvdpkt": 4}
    return " ".join(f"{key}={value}" for key, value in (pairs | changes).items() if value is not None) + "\n"


def pan_os(kind="TRAFFIC,end", counts="2580,1575,1005,10", start="2024/03/15 09:00:01", rest=""):
    return (
        f"1,2024/03/15 09:00:09,0071,{kind},2561,2024/03/15 09:00:09,{CLIENT},{SERVER},"
        '0.0.0.0,0.0.0.0,"web, out",'
        f",,web-browsing,vsys1,in,out,e1/1,e1/2,all,2024/03/15 09:00:09,7,1,49996,80,0,0,0x1c,tcp,allow,"
        f"{counts},{start},2,any,,12,0x0,Peru,Chile,,6,4,tcp-fin{rest}\n"
    )


def azure(*lists, vnet=False):
    """A document with a record for each list of tuples."""
    groups = [{"rule": "web", "flowTuples": tuples} for tuples in lists]
    if vnet:
        flows = [{"flowRecords": {"flows": [{"aclID": "a", "flowGroups": [group]}]}} for group in groups]
    else:
        flows = [{"properties": {"Version": 2, "flows": [{"flows": [group]}]}} for group in groups]
    category = "FlowLogFlowEvent" if vnet else "NetworkSecurityGroupFlowEvent"
    return json.dumps(
        {"records": [{"time": START.isoformat(), "category": category} | each for each in flows]}, indent=1
    )


def gcp(reporter="SRC"):
    times = {"start_time": "2024-03-15T09:00:01.000000000Z", "end_time": "2024-03-15T09:00:03.000000000Z"}
    names = ("src_ip", "dest_ip", "src_port", "dest_port", "protocol")
    return [
        {
            "jsonPayload": {"connection": dict(zip(names, ends, strict=True)), "reporter": reporter}
            | {"packets_sent": str(packets), "bytes_sent": str(size - 40 * packets)}
            | times,
            "timestamp": "2024-03-15T09:00:12Z",
        }
        for ends, packets, size in [
            ((CLIENT, SERVER, 49996, 80, 6), 6, 1491),
            ((SERVER, CLIENT, 80, 49996, 6), 4, 949),
        ]
    ]


AZURE_ENDS = f"{CLIENT},{SERVER},49996,80"
ECS = {
    "@timestamp": "2024-03-15T09:00:09Z",
    "event": {"start": START.isoformat(), "duration": 2 * 10**9},
    "source": {"ip": CLIENT, "port": 49996, "packets": 6, "bytes": 1491},
    "destination": {"ip": SERVER, "port": 80, "packets": 4, "bytes": 949},
    "network": {"transport": "tcp"},
}
_AWS_MORE = "vpc-1 subnet-1 i-1 3 IPv4 {} {} eu-west-1 euw1-az2 - - - - egress 8"


def zeek_tsv(*records, path="conn"):
    rows = ["\t".join(map(str, record.values())) for record in records]
    header = ["#separator \\x09", f"#path\t{path}", "\t".join(["#fields", *records[0]]), "#types\ttime"]
    return "\n".join([*header, *rows, "#close\t2024-03-15-10-00-00\n"])


# name -> (the file, each side's TCP flags)
DIALECTS = {
    "nfdump": (NFDUMP_HEADER + NFDUMP_ROWS + NFDUMP_FOOTER, (27, 27)),
    "nfdump -q": (NFDUMP_ROWS, (27, 27)),
    "nfdump 1.7.5 -q": (
        f"2024-03-15 09:00:01.000,2.000,6,{CLIENT},49996,{SERVER},80,6,1491,1\n"
        f"2024-03-15 09:00:01.010,1.900,6,{SERVER},80,{CLIENT},49996,4,949,1\n",
        (None, None),
    ),
    "nfdump json": (json.dumps(_NFDUMP_JSON, indent="\t"), (27, 27)),
    "nfdump ndjson": (lines(*_NFDUMP_JSON), (27, 27)),
    "nprobe two-way": (
        "IPV4_SRC_ADDR|IPV4_DST_ADDR|L4_SRC_PORT|L4_DST_PORT|PROTOCOL|IN_PKTS|IN_BYTES|OUT_PKTS|OUT_BYTES|TCP_FLAGS|"
        f"FIRST_SWITCHED|LAST_SWITCHED\n{CLIENT}|{SERVER}|49996|80|6|6|1491|4|949|27|{EPOCH}|{EPOCH + 2}\n",
        (27, None),
    ),
    "zeek tsv": (zeek_tsv(ZEEK), (27, 27)),
    "zeek json": (lines(ZEEK), (27, 27)),
    "zeek json, nested": (
        lines(
            {key: value for key, value in ZEEK.items() if "." not in key}
            | {"id": {key[3:]: value for key, value in ZEEK.items() if "." in key}}
        ),
        (27, 27),
    ),
    "eve flow": (lines(EVE_ALERT, EVE_FLOW), (27, 27)),
    "eve netflow": (lines(*EVE_NETFLOWS), (27, 27)),
    "eve both": (lines(EVE_FLOW, *EVE_NETFLOWS), (27, 27)),
    "argus": (
        "StartTime,Dur,Proto,SrcAddr,Sport,Dir,DstAddr,Dport,State,TotPkts,TotBytes,SrcBytes,SrcPkts\n"
        "2024/03/15 09:00:00.000000,0.0,arp,10.0.0.5,,  who,10.0.0.1,,CON,2,102,42,1\n"
        f"2024/03/15 09:00:01.000000,2.0,tcp,{CLIENT},0xc34c,   ->,{SERVER},80,FSPA_FSPA,10,2580,1575,6\n",
        (27, 27),
    ),
    "nfstream, frames": (_NFSTREAM + "6,1575,4,1005,66\n", (None, None)),
    "nfstream, IP bytes": (_NFSTREAM + "6,1491,4,949,52\n", (None, None)),
    "cicflowmeter": (
        "Flow ID, Src IP, Src Port, Dst IP, Dst Port, Protocol, Timestamp, Flow Duration, Tot Fwd Pkts,"
        "Tot Bwd Pkts,TotLen Fwd Pkts,TotLen Bwd Pkts,Fwd Header Len,Bwd Header Len,Flow Byts/s\n"
        f"x,{CLIENT},49996,{SERVER},80,6,15/03/2024 09:00:01 AM,2000000,6,4,1171.0,733.0,200,136,Infinity\n",
        (None, None),
    ),
    "cicflowmeter, Python": (
        "src_ip,dst_ip,src_port,dst_port,protocol,timestamp,flow_duration,flow_byts_s,tot_fwd_pkts,tot_bwd_pkts,"
        "totlen_fwd_pkts,totlen_bwd_pkts,fwd_byts_b_avg\n"
        f"{CLIENT},{SERVER},49996,80,6,2024-03-15 09:00:01,2.0,1290,6,4,1575,1005,0\n",
        (None, None),
    ),
    "aws": (_AWS, (None, None)),
    "silk": (
        "       sIP|       dIP|sPort|dPort|pro|packets|bytes|   flags|                  sTime|duration|\n"
        f"  {CLIENT}| {SERVER}|49996|   80|  6|      6| 1491|FS PA   |2024/03/15T09:00:01.000|   2.000|\n"
        f" {SERVER}|  {CLIENT}|   80|49996|  6|      4|  949|FS PA   |2024/03/15T09:00:01.010|   1.900|\n",
        (27, 27),
    ),
    "goflow2": (lines(*GOFLOW), (27, 27)),
    "aws, behind a gateway": (
        "srcaddr dstaddr srcport dstport protocol packets bytes start end pkt-srcaddr pkt-dstaddr\n"
        f"10.9.9.9 {SERVER} 49996 80 6 6 1491 {EPOCH} {EPOCH + 2} {CLIENT} -\n"
        f"{SERVER} 10.9.9.9 80 49996 6 4 949 {EPOCH} {EPOCH + 2} {SERVER} {CLIENT}\n",
        (None, None),
    ),
    "security onion": (
        lines(
            {
                "@timestamp": START.isoformat(),
                "event": {"duration": 2.0},
                "client": {"ip": CLIENT, "port": 49996, "packets": 6, "bytes": 1171, "ip_bytes": 1491},
                "server": {"ip": SERVER, "port": 80, "packets": 4, "bytes": 733, "ip_bytes": 949},
                "network": {"transport": "tcp"},
                "connection": {"history": "ShADadFf"},
            }
        ),
        (27, 27),
    ),
    "pan-os": (
        "Threat/Content Type,Source address,Destination address,Source Port,Destination Port,Flags,"
        "IP Protocol,Bytes Sent,Bytes Received,Start Time,Elapsed Time (sec),Packets Sent,Packets Received,"
        "Session End Reason\n"
        f"start,{CLIENT},{SERVER},49996,80,0x19,tcp,400,74,2024/03/15 09:00:01,0,3,1,n/a\n"
        f"end,{CLIENT},{SERVER},49996,80,0x19,tcp,1575,1005,2024/03/15 09:00:01,2,6,4,tcp-fin\n",
        (None, None),
    ),
    "pan-os, cloud": (
        lines(
            {"TimeGenerated": "2024-03-15T09:00:09Z", "SessionStartTime": "2024-03-15T09:00:01Z"}
            | {"SourceAddress": CLIENT, "SourcePort": 49996, "DestinationAddress": SERVER}
            | {"DestinationPort": 80, "Protocol": "tcp", "SessionDuration": 2, "SessionEndReason": "tcp-fin"}
            | {"PacketsSent": 6, "BytesSent": 1575, "PacketsReceived": 4, "BytesReceived": 1005}
        ),
        (None, None),
    ),
    "pan-os, syslog": (pan_os("THREAT,url") + pan_os(), (None, None)),
    "pan-os, from a spreadsheet": (pan_os().replace(",", "; ").replace("TRAFFIC", '"Traffic"'), (None, None)),
    "pan-os, with its zone": (
        pan_os(start="2024/03/15 04:00:01", rest="," * 56 + '2024-03-15T04:00:09.120-05:00,,,"a,b"'),
        (None, None),
    ),
    "pan-os, cloud CSV": (
        "".join(
            "656 <14>1 2024-03-15T09:00:11.177Z stream-logfwd20 logforwarder - panwlogs - "
            f"2024-03-15T09:00:10.000000Z,no-serial,TRAFFIC,{kind},10.0,2024-03-15T09:00:09.000000Z,{CLIENT},"
            f"{SERVER},,,out,,,web-browsing,vsys1,in,out,tunnel.1,e1/1,all,7,1,49996,80,0,0,tcp,allow,{sizes},"
            f"10,2024-03-15T09:00:01.000000Z,{elapsed},any,12,Peru,Chile,{packets},tcp-fin,17,0,0,0,,cloud,,\n"
            for kind, sizes, elapsed, packets in [
                ("start", "474,400,74", 0, "3,1"),
                ("end", "2580,1575,1005", 2, "6,4"),
            ]
        ),
        (None, None),
    ),
    "pan-os, without its first value": (pan_os().removeprefix("1,"), (None, None)),
    "pan-os, cloud LEEF": (
        "Mar 15 09:00:12 relay 900 <14>1 2024-03-15T09:00:11.328Z stream-logfwd20 logforwarder - panwlogs - "
        "LEEF:2.0|Palo Alto Networks|Next Generation Firewall|10.1|allow|\t|cat=traffic\tSubType=end\t"
        f"devTime=2024-03-15T09:00:09.000000Z\tsrc={CLIENT}\tdst={SERVER}\tsrcPort=49996\tdstPort=80\t"
        "proto=tcp\tBytes=2580\tsrcBytes=1575\tdstBytes=1005\tstartTime=2024-03-15T09:00:01.000000Z\t"
        "SessionDuration=2\tsrcPackets=6\tdstPackets=4\tSessionEndReason=tcp-fin",
        (None, None),
    ),
    "pan-os, cloud CEF": (
        f"CEF:0|Palo Alto Networks|LF|2.0|TRAFFIC|end|3|dtz=UTC start=Mar 15 2024 09:00:08 src={CLIENT} "
        f"dst={SERVER} cs1=Web out spt=49996 dpt=80 proto=tcp PanOSBytes=2580 out=1575 in=1005 "
        "PanOSSessionStartTime=Mar 15 2024 09:00:01 cn3=2 "
        "PanOSPacketsSent=6 PanOSPacketsReceived=4 reason=tcp-fin",
        (None, None),
    ),
    "pan-os, the firewall's CEF": (
        "".join(
            f"CEF:0|Palo Alto Networks|PAN-OS|10.1.0|end|TRAFFIC|1|src={CLIENT} dst={SERVER} cn1=7 "
            f"spt=49996 dpt=80 proto=tcp in={sent} out=1005 PanOSPacketsReceived=4 PanOSPacketsSent=6 "
            f"start=Mar 15 2024 09:00:0{second} GMT cn3={elapsed} reason={reason}\n"
            for sent, second, elapsed, reason in [(900, 0, 0, "n/a"), (1575, 3, 2, "tcp-fin")]
        ),
        (None, None),
    ),
    "pan-os, LEEF": (
        f"LEEF:1.0|Palo Alto Networks|PAN-OS|8.1|allow|src={CLIENT}|dst={SERVER}|srcPort=49996|dstPort=80|"
        "Flags=0x19|proto=tcp|dstBytes=1005|srcBytes=1575|StartTime=2024/03/15 09:00:01|ElapsedTime=2|"
        "dstPackets=4|srcPackets=6|SessionEndReason=tcp-fin",
        (None, None),
    ),
    "pan-os, Splunk's fields": (
        "src_ip,src_port,dest_ip,dest_port,transport,start_time,duration,bytes_in,bytes_out,packets_in,"
        "packets_out,session_end_reason\n"
        f"{CLIENT},49996,{SERVER},80,tcp,2024/03/15 09:00:01,2,1005,1575,4,6,tcp-fin\n",
        (None, None),
    ),
    "kibana": (
        "@timestamp,source.ip,source.port,destination.ip,destination.port,network.transport,event.duration,"
        "source.packets,source.bytes,destination.packets,destination.bytes\n"
        f'"Mar 15, 2024 @ 09:00:01.000",{CLIENT},"49,996",{SERVER},80,tcp,"2,000,000,000",6,"1,491",4,949\n',
        (None, None),
    ),
    "fortigate, with a transaction": (
        fortigate(subtype='"http-transaction"', sentpkt=None, rcvdpkt=None) + fortigate(),
        (None, None),
    ),
    "fortigate": (fortigate(type='"utm"', sentbyte=7) + fortigate(), (None, None)),
    "fortigate, commas": (fortigate(eventtime=EPOCH + 2).replace(" ", ","), (None, None)),
    "fortigate, without eventtime": (fortigate(eventtime=None).replace('"', ""), (None, None)),
    "fortigate, in cells": (
        ",".join(f'"{pair}",""' for pair in fortigate(dstcountry='""').replace('"', '""').split()),
        (None, None),
    ),
    "fortigate, CEF": (
        "CEF:0|Fortinet|Fortigate|v7.0.1|00013|traffic:forward close|3|deviceExternalId=FG1 "
        "FTNTFGTlogid=0000000013 cat=traffic:forward "
        f"FTNTFGTeventtime={EPOCH + 2} src={CLIENT} spt=49996 dst={SERVER} dpt=80 proto=6 "
        "FTNTFGTdstcountry=Costa Rica FTNTFGTduration=2 out=1491 in=949 FTNTFGTsentpkt=6 FTNTFGTrcvdpkt=4\n",
        (None, None),
    ),
    "azure, NSG": (
        azure([f"{EPOCH},{AZURE_ENDS},T,O,A,B,,,,"], [], [f"{EPOCH + 2},{AZURE_ENDS},T,O,A,E,6,1575,4,1005"]),
        (None, None),
    ),
    "azure, VNet": (
        azure(
            [
                f"{EPOCH}000,{AZURE_ENDS},6,O,B,NX,0,0,0,0",
                f"{EPOCH + 2}000,{AZURE_ENDS},6,O,E,NX,6,1575,4,1005",
            ],
            vnet=True,
        ),
        (None, None),
    ),
    "gcp": (lines(*gcp()), (None, None)),
    "gcp, from both ends": (json.dumps(gcp() + gcp("DEST"), indent=2), (None, None)),
    "aws, version 5": (
        f"5 123456789010 eni-1 10.9.9.9 {SERVER} 49996 80 6 6 1491 {EPOCH} {EPOCH + 2} ACCEPT OK "
        f"{_AWS_MORE.format(CLIENT, SERVER)}\n"
        f"5 123456789010 eni-1 {SERVER} 10.9.9.9 80 49996 6 4 949 {EPOCH} {EPOCH + 2} ACCEPT OK "
        f"{_AWS_MORE.format(SERVER, CLIENT)}\n",
        (27, 27),
    ),
    "aws, as in its guide": (
        "".join(
            f"3 vpc-1 subnet-1 i-1 eni-1 123456789010 IPv4 {ends} - - 6 {counts} {EPOCH} {EPOCH + 2} "
            "ACCEPT 3 OK\n"
            for ends, counts in [
                (f"{CLIENT} {SERVER} 49996 80", "1491 6"),
                (f"{SERVER} {CLIENT} 80 49996", "949 4"),
            ]
        ),
        (27, 27),
    ),
    "splunk": (
        lines(
            {"_time": "2024-03-15 02:00:01.000 PDT", "src": CLIENT, "src_port": "49996", "dest": SERVER}
            | {"dest_port": "80", "transport": "tcp", "duration": "2", "bytes_sent": "1491"}
            | {"bytes_received": "949", "packets_sent": "6", "packets_received": "4"}
        ),
        (None, None),
    ),
    "elastic": (lines(ECS), (None, None)),
    "pmacct json": (
        lines(
            *(
                {"event_type": "purge", "ip_proto": "tcp", "tcp_flags": "27"}
                | {
                    "timestamp_start": "2024-03-15 09:00:01.000000",
                    "timestamp_end": "2024-03-15 09:00:03.000000",
                }
                | dict(
                    zip(("ip_src", "ip_dst", "port_src", "port_dst", "packets", "bytes"), ends, strict=True)
                )
                for ends in [(CLIENT, SERVER, 49996, 80, 6, 1491), (SERVER, CLIENT, 80, 49996, 4, 949)]
            )
        ),
        (27, 27),
    ),
    "unsw-49": (
        f"{CLIENT},49996,{SERVER},80,tcp,FIN,2.0,1491,949,31,29,0,0,http,1,1,6,4"
        f"{',0' * 10},{EPOCH}{',0' * 18},,0\n",
        (None, None),
    ),
    "plain, one-way": (
        one_way(
            (0, 2, ASK, ANSWER, "tcp", "SYN|ACK|PSH|FIN", 6, 1491), (0, 2, ANSWER, ASK, "6", "0x1b", 4, 949)
        ),
        (27, 27),
    ),
    "plain, two-way": (
        "Date;Time;Source IP;Source Port;Destination IP;Destination Port;Protocol;Duration (ms);Packets Sent;"
        "Bytes Sent;Packets Received;Bytes Received\n"
        f"15.03.2024;09:00:01;{CLIENT};49996;{SERVER};80;TCP;2000;6;1.491;4;949",
        (None, None),
    ),
}
