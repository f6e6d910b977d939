"""Tables whose columns have types: Parquet files and DataFrames."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from genevalcli.errors import InputError
from genevalcli.io.files import damaged_file, refuse_unpacked_size
from genevalcli.io.labels import cleaned


@dataclass(frozen=True)
class TypedColumns:
    name: str
    header: list[str]
    rows: int
    load: Callable[[int], pa.ChunkedArray]

    def cells(self, wanted: Sequence[int]) -> list[pa.Array]:
        """Numbers as they are, and everything else as text."""
        return [self._plain(index) for index in wanted]

    def _plain(self, index: int) -> pa.Array:
        column = self.load(index).combine_chunks()
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if pa.types.is_floating(column.type):  # Parquet keeps NaN apart from null.
            column = pc.if_else(pc.is_nan(column), None, column)
        if pa.types.is_integer(column.type) or column.type in (pa.bool_(), pa.float64()):
            return column
        if column.type == pa.float32() and (pc.max(pc.abs(column)).as_py() or 0) > 2**24:
            # Digits are lost here. In this notation the values are numbers, but damaged as IDs.
            values = column.to_pylist()
            return pa.array([None if one is None else f"{one:.8e}" for one in values])
        try:
            text = column.cast(pa.string())
        except pa.ArrowException:  # Lists, records and raw bytes.
            text = pa.array([None if one is None else str(one) for one in column.to_pylist()])
        # By way of text, a 32-bit 46.22 becomes 46.22 and not 46.220001.
        return text.cast(pa.float64()) if pa.types.is_floating(column.type) else cleaned(text)


def parquet_columns(content: bytes, name: str) -> TypedColumns:
    import pyarrow.parquet

    def guarded(read: Callable[[], Any]) -> Any:
        try:
            return read()
        except (pa.ArrowException, OSError, ValueError) as error:
            raise damaged_file(name, "Parquet", error) from None

    def load(index: int) -> pa.ChunkedArray:
        column = file.read([names[index]]).column(0)
        column.validate(full=True)
        if len(column) != file.metadata.num_rows:
            raise ValueError("a column is cut short")
        return column

    file = guarded(lambda: pyarrow.parquet.ParquetFile(pa.BufferReader(content)))
    names = guarded(lambda: file.schema_arrow.names)
    refuse_unpacked_size(file.metadata.num_rows, content, name)
    header = [title.strip() for title in names]
    return TypedColumns(name, header, file.metadata.num_rows, lambda at: guarded(lambda: load(at)))


def frame_columns(frame: Any, name: str) -> TypedColumns:
    if frame.ndim != 2:
        raise InputError(f"{name} is a single column. Give a DataFrame.")
    if any(frame.index.names) and not set(frame.index.names) & set(frame.columns):
        frame = frame.reset_index()
    header = [str(title).strip() for title in frame.columns]
    return TypedColumns(name, header, len(frame), lambda index: _from_series(frame.iloc[:, index]))


def _from_series(series: Any) -> pa.ChunkedArray:
    try:
        return pa.chunked_array([pa.array(series)])
    except (pa.ArrowException, OverflowError):  # Mixed numbers and text.
        cells = [str(int(cell) if _is_whole(cell) else cell) for cell in series]
        return pa.chunked_array([pa.array(cells, pa.string(), mask=series.isna().to_numpy())])


def _is_whole(cell: object) -> bool:
    return isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53
