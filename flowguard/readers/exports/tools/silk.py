"""SiLK: the output of `rwcut`."""

from flowguard.readers.exports.dialects import Dialect

SILK = Dialect(
    "silk",
    {
        "start": "sTime",
        "end": "eTime",
        "duration": "duration, dur",
        "src_ip": "sIP",
        "dst_ip": "dIP",
        "src_port": "sPort",
        "dst_port": "dPort",
        "protocol": "pro, protocol",
        "src_packets": "packets",
        "src_bytes": "bytes",
        "flags": "flags",
    },
    signatures=["sIP, dIP, sTime"],
    writes_dates=True,
    command="rwcut --fields=sIP,dIP,sPort,dPort,protocol,packets,bytes,flags,sTime,duration FILE > flows.txt",
    binary_files={"SiLK": rb"\xde\xad\xbe\xef"},
)
DIALECTS = [SILK]
