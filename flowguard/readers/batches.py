"""Tables a batch at a time: putting them together, and working on several at once."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

MAX_THREADS = 4  # each holds a batch in memory

Item = TypeVar("Item")
Result = TypeVar("Result")


def common_schema(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """Every column of any of them. One whose type differs between them is text."""
    types: dict[str, pa.DataType] = {}
    for schema in schemas:
        for field in schema:
            kinds = {types.get(field.name, field.type), field.type} - {pa.null()} or {pa.null()}
            types[field.name] = kinds.pop() if len(kinds) == 1 else pa.string()
    return pa.schema(types)


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table with exactly these columns; those it lacks are null."""
    if table.schema == schema:
        return table
    present = set(table.column_names)
    columns = [
        table[field.name].cast(field.type) if field.name in present else pa.nulls(len(table), field.type)
        for field in schema
    ]
    return pa.table(columns, schema=schema)


def concat(tables: Sequence[pa.Table]) -> pa.Table:
    if all(table.schema == tables[0].schema for table in tables):
        return pa.concat_tables(tables)
    schema = common_schema(table.schema for table in tables)
    return pa.concat_tables(conform(table, schema) for table in tables)


def in_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map`, in order, that runs only a few items ahead of its consumer."""
    threads = min(pa.cpu_count(), MAX_THREADS)
    if threads == 1:
        yield from map(work, items)
        return
    running: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
