"""Tables a batch at a time: putting them together."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa


def common_schema(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """Every column of any of them. One whose type differs between them is text."""
    types: dict[str, pa.DataType] = {}
    for schema in schemas:
        for field in schema:
            kinds = {types.get(field.name, field.type), field.type} - {pa.null()} or {pa.null()}
            types[field.name] = kinds.pop() if len(kinds) == 1 else pa.string()
    return pa.schema(types)


def conform(table: pa.Table, schema: pa.Schema, nulls: Callable[..., pa.Array] = pa.nulls) -> pa.Table:
    """The table with exactly these columns; those it lacks are null."""
    if table.schema == schema:
        return table
    present = set(table.column_names)
    columns = [
        table[field.name].cast(field.type) if field.name in present else nulls(len(table), field.type)
        for field in schema
    ]
    return pa.table(columns, schema=schema)


def without_empty_columns(table: pa.Table) -> pa.Table:
    return table.select([name for name in table.column_names if table[name].null_count < len(table)])


def with_columns(table: pa.Table, columns: Mapping[str, Any]) -> pa.Table:
    """Each takes the place of the table's column of that name, or else goes at the end."""
    return pa.table({**dict(zip(table.column_names, table.columns, strict=True)), **columns})


def concat(tables: Sequence[pa.Table]) -> pa.Table:
    if all(table.schema == tables[0].schema for table in tables):
        return pa.concat_tables(tables)
    schema = common_schema(table.schema for table in tables)
    return pa.concat_tables(conform(table, schema) for table in tables)
