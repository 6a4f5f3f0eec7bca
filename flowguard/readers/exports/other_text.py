"""Text that tells of traffic and cannot be read as flows. Each kind is named, with what to give instead."""

import re

from flowguard.errors import InputError

_CAPTURE = "give the capture itself, as pcap or pcapng"
_WITHIN = 20_000  # characters
# a pattern of the text, what it is, and what to give instead
_KINDS = [
    (
        r"(?im)^\W{0,5}No\.\W{1,20}Time\W{1,20}Source\W",
        "Wireshark's packet list, which has no flows",
        f"{_CAPTURE} (File > Save As)",
    ),
    (r'"layers"\s*:\s*\{\s*"frame|<pdml |<psml ', "Wireshark's or tshark's dissection of packets", _CAPTURE),
    (r"(?m)^ {0,8}\d+ +\d+\.\d{6,9} +\S+ (→|->) \S+ ", "what tshark prints", _CAPTURE),
    (
        r"(?m)^[\d:. -]{8,30} (\S+ +(In|Out) +)?IP6? \S+ > \S+: ",
        "what tcpdump prints",
        f"{_CAPTURE} (-w FILE)",
    ),
    (
        r"%(ASA|FTD)-(\w+-)?\d-\d{6}",
        "a Cisco firewall's syslog",
        "export NetFlow (NSEL) from it, and give that or what nfdump makes of it",
    ),
    (
        r" (->|<-|<>) .{1,200} (FORWARDED|DROPPED) \(",
        "Hubble's display",
        "export with: hubble observe -o jsonpb",
    ),
    (r"\[\*\*\] \[\d+:\d+:\d+\] ", "a log of Snort's or Suricata's alerts", "give the capture, or eve.json"),
    (r"(?m)^EVENTS\t", "the AWS command's text output", "run it again with --output json"),
    (
        r'"results"\s*:\s*\[\s*\[\s*\{\s*"field"',
        "a result of CloudWatch Logs Insights",
        "export it as CSV, or give what `aws logs filter-log-events` prints",
    ),
    (
        r"(?is)\A(?!.*src.?addr).*\beni-[0-9a-f]+ ",
        "an AWS flow log with no header, in an order of its own",
        "name its fields, which `aws ec2 describe-flow-logs` shows, with `header` in a --mapping file",
    ),
]
_FRAME = re.compile(rb"(\d{1,5}) (?=<\d{1,3}>)")  # RFC 6587: a message's length in bytes, then its priority


def refuse_unbroken_syslog(head: bytes) -> None:
    """It is one long line, of which only the first record would be read."""
    if first := _FRAME.match(head):
        end = first.end() + int(first[1])
        if b"\n" not in head[:end] and _FRAME.match(head, end):
            raise InputError(
                "this is syslog as sent over TCP, with no line breaks: give a syslog server's file"
            )


def refuse_other_text(start: str) -> None:
    for pattern, kind, advice in _KINDS:
        if re.search(pattern, start[:_WITHIN]):
            raise InputError(f"this is {kind}: {advice}")
