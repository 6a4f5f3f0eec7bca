"""Flows as clouds, firewalls and SIEMs write them, with the other fields that make their records long."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard import addresses
from flowguard.flows import MICROSECONDS, numbers
from flowguard.protocols.ip import TCP
from flowguard.readers.orientation import swap_sides
from flowguard.reports.lines import as_bytes

_IN_A_LIST = 50  # of Azure's tuples


@dataclass(frozen=True)
class Spelling:
    record: str  # with $name for each value
    peer: str  # what pandas does with the file at `path`
    one_way: bool = False  # each direction has a record
    before: str = ""
    between: str = "\n"
    after: str = "\n"
    between_lists: str | None = None


_WORDS, _LINES = "read_csv(path, sep=' ', header=None)", "read_json(path, lines=True)"
_COMMAS, _DOCUMENT = "read_csv(path, header=None)", "read_json(path, typ='series')"
_AWS = (
    "2 123456789012 eni-0a1b2c3d4e5f60718 $src $dst $sport $dport $proto $sent $sent_ip $start_s $end_s "
    "ACCEPT OK"
)
_ECS = (
    '{"_index":"logs-netflow-default","_id":"$id","_score":1.0,"_source":{"@timestamp":"$end",'
    '"event":{"kind":"event","start":"$start","end":"$end"},"source":{"ip":"$src","port":$sport,'
    '"packets":$sent,"bytes":$sent_ip},"destination":{"ip":"$dst","port":$dport,"packets":$got,'
    '"bytes":$got_ip},"network":{"transport":"$name"}}}'
)
_AZURE_RECORD = (
    '{"time":"2023-11-14T22:14:00.0000000Z","flowLogVersion":4,"macAddress":"020000000001","category":'
    '"FlowLogFlowEvent","flowRecords":{"flows":[{"aclID":"0","flowGroups":[{"rule":"out","flowTuples":['
)
SPELLINGS = {
    "Azure VNet, one document": Spelling(
        '"$start_ms,$src,$dst,$sport,$dport,$proto,O,B,NX,0,0,0,0",'
        '"$end_ms,$src,$dst,$sport,$dport,$proto,O,E,NX,$sent,$sent_frames,$got,$got_frames"',
        _DOCUMENT,
        before='{"records":[' + _AZURE_RECORD,
        between=",",
        after="]}]}]}}]}",
        between_lists="]}]}]}}," + _AZURE_RECORD,
    ),
    "GCP": Spelling(
        '{"insertId":"$id","jsonPayload":{"bytes_sent":"$sent_payload","connection":{"dest_ip":"$dst",'
        '"dest_port":$dport,"protocol":$proto,"src_ip":"$src","src_port":$sport},"end_time":"$end",'
        '"packets_sent":"$sent","reporter":"SRC","src_instance":{"project_id":"shop",'
        '"region":"europe-west1","vm_name":"web-1","zone":"europe-west1-b"},"start_time":"$start"},'
        '"logName":"projects/shop/logs/compute.googleapis.com%2Fvpc_flows","receiveTimestamp":"$end",'
        '"resource":{"labels":{"location":"europe-west1-b","project_id":"shop","subnetwork_name":"default"},'
        '"type":"gce_subnetwork"},"timestamp":"$end"}',
        _LINES,
        one_way=True,
    ),
    "AWS, CloudWatch export": Spelling(f"$start {_AWS}", _WORDS, one_way=True),
    "AWS, CloudWatch CSV": Spelling(f"$start_ms,{_AWS}", "read_csv(path)", True, "timestamp,message\n"),
    "AWS, CloudWatch CLI": Spelling(
        '        {\n            "logStreamName": "eni-0a1b2c3d4e5f60718-all",\n'
        f'            "timestamp": $start_ms,\n            "message": "{_AWS}",\n'
        '            "ingestionTime": $end_ms,\n            "eventId": "$id"\n        }',
        _DOCUMENT,
        one_way=True,
        before='{\n    "events": [\n',
        between=",\n",
        after="\n    ]\n}\n",
    ),
    "FortiGate": Spelling(
        '<189>date=2023-11-14 time=22:14:00 devname="edge" devid="FG100F0000000001" eventtime=$end_ns '
        'tz="+0000" logid="0000000013" type="traffic" subtype="forward" level="notice" vd="root" srcip=$src '
        'srcport=$sport srcintf="port1" srcintfrole="lan" dstip=$dst dstport=$dport dstintf="wan1" '
        'dstintfrole="wan" srccountry="Reserved" dstcountry="New Zealand" sessionid=$id proto=$proto '
        'action="close" policyid=4 policytype="policy" poluuid="00000000-0000-0000-0000-000000000004" '
        'service="ALL" trandisp="snat" transip=203.0.113.1 transport=$sport duration=$seconds '
        'sentbyte=$sent_ip rcvdbyte=$got_ip sentpkt=$sent rcvdpkt=$got appcat="unscanned"',
        _WORDS,
    ),
    "PAN-OS, syslog": Spelling(
        "<14>$stamp edge 1,$local,007100000001,TRAFFIC,end,2562,$local,$src,$dst,0.0.0.0,0.0.0.0,outbound,,,"
        "ssl,vsys1,trust,untrust,ethernet1/2,ethernet1/1,default,$local,$id,1,$sport,$dport,0,0,0x1c,$name,"
        "allow,0,$sent_frames,$got_frames,0,$local,$seconds,any,,$id,0x0,10.0.0.0-10.255.255.255,New "
        "Zealand,,$sent,$got,tcp-fin,0,0,0,0,,edge,from-policy,,,0,,0,,N/A,0,0,0,0,"
        "00000000-0000-0000-0000-000000000004,0,0"
        + "," * 35
        + "2023-11-14T22:14:00.000+00:00,,,encrypted-tunnel,networking,browser-based,4,"
        + '"tunnels,pervasive",,ssl,no',
        _COMMAS,
    ),
    "pfSense": Spelling(
        "$start edge filterlog[411]: 9,,,1000000103,em0,match,$action,in,4,0x0,,64,$sport,0,DF,$proto,$name,"
        "60,$src,$dst,$sport,$dport,0,S,$id,,64240,,mss;sackOK;TS;nop;wscale",
        _COMMAS,
    ),
    "Hubble": Spelling(
        '{"flow":{"time":"$start","verdict":"FORWARDED","ethernet":{"source":"02:00:00:00:00:01",'
        '"destination":"02:00:00:00:00:02"},"IP":{"source":"$src","destination":"$dst","ipVersion":"IPv4"},'
        '"l4":{"$NAME":{"source_port":$sport,"destination_port":$dport}},"source":{"ID":12,"identity":3195,'
        '"namespace":"shop","labels":["k8s:app=web","k8s:io.cilium.k8s.policy.cluster=default",'
        '"k8s:io.kubernetes.pod.namespace=shop"],"pod_name":"web-0"},"destination":{"identity":2,'
        '"labels":["reserved:world"]},"Type":"L3_L4","node_name":"node-1","event_type":{"type":4},'
        '"trace_observation_point":"TO_STACK"},"node_name":"node-1","time":"$start"}',
        _LINES,
        one_way=True,
    ),
    "Elastic documents": Spelling(_ECS, _LINES),
    "Elastic search result": Spelling(_ECS, _DOCUMENT, False, '{"took":9,"hits":{"hits":[', ",", "]}}"),
    "Splunk JSON": Spelling(
        '{"preview":false,"result":{"_time":"$start","src":"$src","src_port":"$sport","dest":"$dst",'
        '"dest_port":"$dport","transport":"$name","bytes_out":"$sent_ip","bytes_in":"$got_ip",'
        '"packets_out":"$sent","packets_in":"$got","duration":"$seconds"}}',
        _LINES,
    ),
    "Corelight, syslog": Spelling(
        '<14>$stamp sensor corelight: {"_path":"conn","_system_name":"sensor","ts":"$start","uid":"C$id",'
        '"id.orig_h":"$src","id.orig_p":$sport,"id.resp_h":"$dst","id.resp_p":$dport,"proto":"$name",'
        '"duration":$seconds,"orig_pkts":$sent,"orig_ip_bytes":$sent_ip,"resp_pkts":$got,'
        '"resp_ip_bytes":$got_ip}',
        _COMMAS,
    ),
    "pmacct JSON": Spelling(
        '{"event_type": "purge", "ip_src": "$src", "ip_dst": "$dst", "port_src": $sport, "port_dst": $dport, '
        '"ip_proto": "$name", "timestamp_start": "$start", "timestamp_end": "$end", "packets": $sent, '
        '"bytes": $sent_ip}',
        _LINES,
        one_way=True,
    ),
    "Akvorado CSV": Spelling(
        '"$start",1,"::ffff:10.0.0.1","edge","::ffff:$src","::ffff:$dst",64496,64511,"NZ","FR","et-0/0/1",'
        '"et-0/0/2",2048,$proto,$sport,$dport,$sent_ip,$sent,64',
        "read_csv(path)",
        one_way=True,
        before="TimeReceived,SamplingRate,ExporterAddress,ExporterName,SrcAddr,DstAddr,SrcAS,DstAS,SrcCountry,"
        "DstCountry,InIfName,OutIfName,EType,Proto,SrcPort,DstPort,Bytes,Packets,ForwardingStatus\n",
    ),
}


def write_log(path: Path, spelling: Spelling, batches: Iterable[pa.Table]) -> int:
    """A log of these TCP and UDP flows. Gives the count of its records."""
    done, parts = 0, re.split(r"\$(\w+)", spelling.record)
    joints = pa.array(["", spelling.between, spelling.between_lists or spelling.between])
    with path.open("wb") as file:
        file.write(spelling.before.encode())
        for flows in batches:
            if spelling.one_way:
                answered = flows.filter(numbers(flows, "dst_packets", 0) > 0)
                replies = swap_sides(answered, np.ones(len(answered), bool))
                flows = pa.concat_tables([flows, replies]).sort_by("start")
            values, places = _values(flows, done), np.arange(done, done + len(flows))
            texts = {name: pa.array(values[name]).cast(pa.string()) for name in parts[1::2]}
            pieces = [texts[part] if place % 2 else part for place, part in enumerate(parts)]
            file.write(as_bytes([joints.take(np.where(places % _IN_A_LIST, 1, 2) * (places > 0)), *pieces]))
            done += len(flows)
        file.write(spelling.after.encode())
    return done * (2 if spelling.between_lists else 1)  # Azure logs a flow's beginning and its end


def _values(flows: pa.Table, first_id: int) -> dict[str, pa.Array | np.ndarray]:
    start, tcp = numbers(flows, "start", 0), numbers(flows, "protocol", 0) == TCP
    duration = flows["duration"].to_numpy()
    seconds = pa.array(start // MICROSECONDS, pa.timestamp("s")).dictionary_encode()
    values = {
        "id": first_id + np.arange(len(flows)),
        "src": addresses.to_text(flows["src_ip"]),
        "dst": addresses.to_text(flows["dst_ip"]),
        "sport": numbers(flows, "src_port", 0),
        "dport": numbers(flows, "dst_port", 0),
        "proto": numbers(flows, "protocol", 0),
        "name": pc.if_else(tcp, "tcp", "udp"),
        "NAME": pc.if_else(tcp, "TCP", "UDP"),
        "action": pc.if_else(numbers(flows, "dst_packets", 0) > 0, "pass", "block"),
        "seconds": duration.astype(int),
        "local": pc.strftime(seconds.dictionary, "%Y/%m/%d %H:%M:%S").take(seconds.indices),
        "stamp": pc.strftime(seconds.dictionary, "%b %d %H:%M:%S").take(seconds.indices),
    }
    for name, time in (("start", start), ("end", start + (duration * MICROSECONDS).astype(int))):
        text = pa.array(time, pa.timestamp("us")).cast(pa.string())
        values[name] = pc.binary_join_element_wise(pc.binary_replace_slice(text, 10, 11, "T"), "Z", "")
        values |= {f"{name}_s": time // MICROSECONDS, f"{name}_ms": time // 1000, f"{name}_ns": time * 1000}
    for name, side in (("sent", "src"), ("got", "dst")):
        packets, size = numbers(flows, f"{side}_packets", 0), numbers(flows, f"{side}_bytes", 0)
        values |= {name: packets, f"{name}_ip": size, f"{name}_frames": size + 14 * packets}
        values[f"{name}_payload"] = size - np.where(tcp, 40, 28) * packets
    return values
