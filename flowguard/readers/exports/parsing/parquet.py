"""Parquet, a few row groups at a time."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from flowguard.errors import InputError
from flowguard.readers.exports.mapping import UserMapping
from flowguard.readers.exports.parsing.blocks import ParsedRows, PendingBlock, TableFile
from flowguard.readers.exports.recognition import recognise
from flowguard.readers.inputs import Progress
from flowguard.readers.sources import Source
from flowguard.runtime.files import writing

MAGIC = b"PAR1"
BLOCK_ROWS = 1 << 16


class Parquet(TableFile):
    line_word = "row"

    def blocks(self, wanted: Sequence[str], progress: Progress | None) -> Iterator[PendingBlock]:
        with _opened(self.source) as file:
            for group in range(file.num_row_groups):
                for batch in file.iter_batches(BLOCK_ROWS, [group], list(wanted), use_threads=False):
                    batch.validate(full=True)
                    yield partial(ParsedRows, pa.table(batch), np.arange(len(batch)), len(batch))
                    if progress:
                        progress(self.source.size * len(batch) // file.metadata.num_rows)


@contextmanager
def _opened(source: Source) -> Iterator[pq.ParquetFile]:
    with ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(source.file.open("rb"))
        if file.read(len(MAGIC)) != MAGIC:  # compressed as a whole, and Parquet is read from its end
            with writing("a temporary copy of the Parquet file"), source.open() as stream:
                file = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(stream, file)
        try:
            yield pq.ParquetFile(file, pre_buffer=False)
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise InputError(
                f"the Parquet file is cut short or damaged: {str(error).splitlines()[0]}"
            ) from error


def open_parquet(source: Source, mapping: UserMapping) -> Parquet:
    with _opened(source) as file:
        flat = [field.name for field in file.schema_arrow if not pa.types.is_nested(field.type)]
    names = [name for name in flat if flat.count(name) == 1]
    return Parquet(source, recognise(names, mapping), names)
