"""UNSW-NB15. It was made with Argus, but from captures without Ethernet headers, so bytes are IP bytes."""

from flowguard.readers.exports.dialects import Dialect

PARTITIONS = Dialect(
    "unsw-45",
    {
        "duration": "dur",
        "protocol": "proto",
        "src_packets": "spkts",
        "src_bytes": "sbytes",
        "dst_packets": "dpkts",
        "dst_bytes": "dbytes",
        "application": "service",
    },
    signatures=["spkts, dpkts, sbytes, dbytes, ct_srv_src", "spkts, dpkts, sbytes, dbytes, sload"],
    required=["packets", "bytes"],
    row_is_flow=True,
    snake_case_fields=True,
)
FULL = PARTITIONS.variant(
    "unsw-49",
    {"start": "Stime", "src_ip": "srcip", "dst_ip": "dstip", "src_port": "sport", "dst_port": "dsport"},
    signatures=["srcip, dsport, sbytes, Stime"],
    headerless={
        r"([\d.]+,[^,]*,){2}[^,]+,[A-Za-z]+,([^,]*,){42}[01]": """srcip sport dstip dsport proto state dur
            sbytes dbytes sttl dttl sloss dloss service Sload Dload Spkts Dpkts swin dwin stcpb dtcpb smeansz
            dmeansz trans_depth res_bdy_len Sjit Djit Stime Ltime Sintpkt Dintpkt tcprtt synack ackdat
            is_sm_ips_ports ct_state_ttl ct_flw_http_mthd is_ftp_login ct_ftp_cmd ct_srv_src ct_srv_dst
            ct_dst_ltm ct_src_ltm ct_src_dport_ltm ct_dst_sport_ltm ct_dst_src_ltm attack_cat Label""",
    },
)
DIALECTS = [FULL, PARTITIONS]
