"""Save the flow table as Parquet or CSV. The export reader opens both."""

from collections.abc import Callable, Iterable, Sequence
from typing import BinaryIO, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv as arrow_csv

from flowguard import addresses
from flowguard.flows import ADDRESS, SCHEMA
from flowguard.readers.batches import common_schema, conform
from flowguard.readers.exports.saved import FORMAT_VERSION, VERSION_COLUMN, escaped, harmless
from flowguard.runtime.parallel import consume_in_background, in_threads, thread_pool

Kind = Literal["parquet", "csv"]


def save_flows(
    batches: Iterable[pa.Table],
    paths: Sequence[str],
    fields: Iterable[pa.Schema],
    stream: BinaryIO,
    kind: Kind,
    named: Callable[[pa.Table], pa.Table] = lambda flows: flows,
) -> None:
    """`paths` are what the `input` column counts, and `fields` every `field.` column of any batch.

    `named` gives a batch its applications. It is called on several threads, to spare the reader's.
    """
    schema = common_schema([SCHEMA, *fields])
    names = pa.array([path.encode(errors="replace") for path in paths], pa.string())
    empty = _spelled(schema.empty_table(), schema, names)

    def spell(flows: pa.Table) -> pa.Table:
        return _spelled(named(flows), schema, names)

    if kind == "csv":
        stream.write(_csv(empty, header=True))
        for text in in_threads(lambda flows: _csv(spell(flows), header=False), batches):
            stream.write(text)
        return
    # Each batch goes to the writer at once, so that few are left to write when the last has been read.
    with _parquet_writer(stream, empty.schema) as writer, thread_pool(min(pa.cpu_count(), 2)) as pool:
        spelled = (pool.submit(spell, flows) for flows in batches)
        consume_in_background(lambda future: writer.write_table(future.result()), spelled)


def _parquet_writer(stream: BinaryIO, schema: pa.Schema) -> pq.ParquetWriter:
    """Packed integers and dictionaries are as small as a compressed file, and quicker to write."""
    packed = [field.name for field in SCHEMA if field.type in (pa.int64(), SCHEMA.field("start").type)]
    varied = [field.name for field in SCHEMA if field.name == "src_port" or pa.types.is_floating(field.type)]
    return pq.ParquetWriter(
        stream,
        schema,
        use_dictionary=[name for name in schema.names if name not in packed + varied],
        column_encoding=dict.fromkeys(packed, "DELTA_BINARY_PACKED"),
        compression="none",
        write_statistics=["start"],
        store_schema=False,
    )


def _spelled(flows: pa.Table, schema: pa.Schema, paths: pa.Array) -> pa.Table:
    """Inputs and addresses as text, each distinct value spelled once."""
    flows = conform(flows, schema)
    columns = {
        field.name: addresses.to_text_dictionary(column) if field.type == ADDRESS else column
        for field, column in zip(schema, flows.columns, strict=True)
    }
    columns["input"] = pa.DictionaryArray.from_arrays(flows["input"].combine_chunks(), paths)
    return pa.table(columns | {VERSION_COLUMN: np.full(len(flows), FORMAT_VERSION, np.int8)})


def _csv(flows: pa.Table, header: bool) -> pa.Buffer:
    columns = {}
    for name, column in zip(flows.column_names, flows.columns, strict=True):
        column = column.combine_chunks()
        if pa.types.is_dictionary(column.type):
            column = escaped(column.dictionary).take(column.indices)
        elif column.type == pa.string():
            column = escaped(column)
        elif pa.types.is_timestamp(column.type):
            column = pc.replace_substring(column.cast(pa.timestamp("us")).cast(pa.string()), " ", "T")
            column = pc.binary_join_element_wise(column, "Z", "")
        columns[harmless(name)] = column  # a benchmark's own columns are named by its file
    text = pa.BufferOutputStream()
    arrow_csv.write_csv(pa.table(columns), text, arrow_csv.WriteOptions(include_header=header))
    return text.getvalue()
