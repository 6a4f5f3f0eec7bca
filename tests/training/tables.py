"""Small labelled tables in the benchmarks' layouts. The values are invented."""

import numpy as np
import pandas as pd

NF_V1 = "L4_SRC_PORT L4_DST_PORT PROTOCOL L7_PROTO IN_BYTES OUT_BYTES IN_PKTS OUT_PKTS TCP_FLAGS"
UNSW = (
    "id dur proto service state spkts dpkts sbytes dbytes rate sttl dttl sload dload sloss dloss sinpkt "
    "dinpkt sjit djit swin stcpb dtcpb dwin tcprtt synack ackdat smean dmean trans_depth response_body_len "
    "ct_srv_src ct_state_ttl ct_dst_ltm ct_src_dport_ltm ct_dst_sport_ltm ct_dst_src_ltm is_ftp_login "
    "ct_ftp_cmd ct_flw_http_mthd ct_src_ltm ct_srv_dst is_sm_ips_ports"
)
# A network small enough to train in a moment.
QUICK = """
[data]
value_tests = 8
[network]
encoder = [32, 16]
filters = 8
feed_forward = 16
[training]
pretraining_epochs = 1
epochs = 2
batch_size = 64
min_steps = 40
max_steps = 40
learning_rate = 0.01
"""


def netflow(rows=1000, seed=0):
    """Scans are one packet, floods are many, and ordinary flows lie between."""
    random = np.random.default_rng(seed)
    kind = random.choice(3, rows, p=[0.6, 0.2, 0.2])
    packets = np.choose(kind, [random.integers(5, 30, rows), 1, random.integers(500, 900, rows)])
    replies = np.where(kind == 0, packets, 0)
    columns = [
        *(random.integers(32768, 60000, rows), random.choice([22, 80, 443], rows), 6, 7.178),
        *(packets * random.integers(40, 90, rows), replies * 400, packets, replies, np.where(kind, 2, 27)),
    ]
    return pd.DataFrame(dict(zip(NF_V1.split(), columns, strict=True))).assign(
        FLOW_DURATION_MILLISECONDS=random.integers(0, 900, rows),
        Label=(kind > 0).astype(int),
        Attack=np.array(["Benign", "Reconnaissance", "DoS"])[kind],
    )


def unsw(labels, seed=0):
    """No field says anything about the label."""
    random, labels = np.random.default_rng(seed), np.array(labels)
    table = pd.DataFrame(random.integers(1, 60, (len(labels), len(UNSW.split()))), columns=UNSW.split())
    return table.assign(
        id=np.arange(len(labels)) + 1,
        proto="tcp",
        service="-",
        state="FIN",
        sbytes=table["sbytes"] + 5000,
        dbytes=table["dbytes"] + 5000,
        attack_cat=labels,
        label=(labels != "Normal").astype(int),
    )
