"""`convert` starts without pandas, unless an input may need it."""

import os

import pyarrow as pa
from pyarrow import parquet


def test_a_capture_is_converted_without_pandas(cli_process, examples, tmp_path):
    listing_imports = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = cli_process("convert", examples / "office.pcap", "-o", tmp_path / "a.parquet", env=listing_imports)
    assert done.status == 0
    assert "pyarrow.parquet" in done.stderr and "pandas.core" not in done.stderr


def test_dates_that_pandas_reads_are_still_converted(cli_process, tmp_path):
    table, mapping, saved = tmp_path / "a.csv", tmp_path / "a.toml", tmp_path / "a.parquet"
    rows = [f"{start},10.0.0.1,10.0.0.2,22,tcp,2,148" for start in ("03-04-24 09h00", "never")]
    table.write_text("\n".join(["When,src_ip,dst_ip,dst_port,protocol,packets,bytes", *rows, ""]))
    mapping.write_text('time_format = "%m-%d-%y %Hh%M"\n[columns]\nstart = "When"\n')
    cli_process("convert", table, "--mapping", mapping, "-o", saved)
    assert parquet.read_table(saved)["start"][0].as_py().isoformat() == "2024-03-04T09:00:00+00:00"


def test_nanoseconds_where_a_count_belongs_are_a_damaged_row_without_pandas(cli_process, examples, tmp_path):
    columns = {"start": ["2024-03-04 09:00:00"], "src_ip": ["10.0.0.1"], "dst_ip": ["10.0.0.2"]}
    columns |= {
        "protocol": [6],
        "dst_port": [80],
        "src_packets": [2],
        "src_bytes": pa.array([1_000_000_001], pa.timestamp("ns")),
    }
    parquet.write_table(pa.table(columns), tmp_path / "odd.parquet")
    done = cli_process("convert", examples / "office-netflow.csv", tmp_path / "odd.parquet", "-o", "-")
    assert "'src_bytes' is '1970-01-01 00:00:01.000000001'" in done.stderr
    assert len(done.stdout.splitlines()) == 1 + 1232
