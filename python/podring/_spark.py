"""Spark's DataFrames, which reach the executors as Parquet that Spark itself writes."""

import importlib
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from podring._errors import InputError
from podring._session import Session
from podring._tables import Table, load_arrow

PREDICTION = "prediction"


def runs_here(frame: Table) -> bool:
    return bool(frame.sparkSession.conf.get("spark.master", "").startswith("local"))


def write_frame(frame: Table, session: Session, *, as_arrays: bool = True) -> Path:
    """Returns a new folder of nothing but its parts. With `as_arrays`, vectors become arrays."""
    if runs_here(frame):
        parent = session.folder
    elif session.opened.shared_folder:
        parent = Path(os.fsdecode(session.opened.shared_folder))
    else:
        raise InputError(
            "Spark's executors need a folder that podring's see too; set "
            "spark.kubernetes.file.upload.path in conf to one on a volume that both have and that "
            "is mounted here, or write the DataFrame as Parquet and pass its URI"
        )
    # Spark's executors may be another user. They cannot list the parent, so the name is a secret.
    folder = Path(tempfile.mkdtemp(prefix="spark-", dir=parent))
    folder.chmod(0o777)
    for field in frame.schema.fields if as_arrays else ():
        if _is_vector(field):
            frame = frame.withColumn(field.name, _as_array(frame, field.name))
    frame.write.mode("append").parquet(folder.as_uri())
    # Spark's names are random, and equal data is to give equal files.
    for number, part in enumerate(sorted(folder.glob("part-*"))):
        part.rename(folder / f"part-{number:06}.parquet")
    for other in folder.glob("[._]*"):
        other.unlink()
    return folder


def pinned(frame: Table, session: Session) -> tuple[Path, Table]:
    """Writes it once, since a DataFrame may give other rows, or another order, each time.

    Returns the folder, and the same rows as an Arrow table whose vectors are lists.
    """
    folder = write_frame(frame, session, as_arrays=False)
    arrow = load_arrow()
    table = arrow.concat_tables(map(_read_part, sorted(folder.iterdir())))
    for position, field in enumerate(frame.schema.fields):
        if _is_vector(field):
            table = table.set_column(position, field.name, _as_lists(table[field.name], field))
    return folder, table


def with_predictions(
    frame: Table, folder: Path, outputs: Sequence[NDArray[np.float32]], kept: Sequence[str]
) -> Table:
    """The rows that `pinned` wrote, and as in Orca a column "prediction" with their outputs.

    It holds vectors, or numbers if the model's output has no axis but the batch's.
    """
    arrow = load_arrow()
    names = (
        [PREDICTION] if len(outputs) == 1 else [f"{PREDICTION}_{i}" for i in range(len(outputs))]
    )
    if taken := set(names) & set(kept or frame.columns):
        raise InputError(f"the DataFrame has a column {min(taken)!r} already; drop or rename it")
    first = 0
    for part in sorted(folder.iterdir()):
        table = _read_part(part).replace_schema_metadata()
        for name, values in zip(names, outputs, strict=True):
            rows = values[first : first + len(table)]
            column = arrow.array(rows.reshape(-1))
            if values.ndim > 1:
                width = int(np.prod(values.shape[1:]))
                column = arrow.ListArray.from_arrays(np.arange(len(rows) + 1) * width, column)
            table = table.append_column(name, column)
        first += len(table)
        part.unlink()
        arrow.parquet.write_table(table, part)
    types: Any = importlib.import_module("pyspark.sql.types")
    schema = types.StructType([frame.schema[name] for name in kept or frame.columns])
    for name, values in zip(names, outputs, strict=True):
        schema.add(
            name, types.ArrayType(types.FloatType()) if values.ndim > 1 else types.FloatType()
        )
    predicted = frame.sparkSession.read.schema(schema).parquet(folder.as_uri())
    for name, values in zip(names, outputs, strict=True):
        if values.ndim > 1:
            functions: Any = importlib.import_module("pyspark.ml.functions")
            predicted = predicted.withColumn(name, functions.array_to_vector(predicted[name]))
    return predicted


def _is_vector(field: Any) -> bool:
    return type(field.dataType).__name__ == "VectorUDT"


def _as_array(frame: Table, name: str) -> Any:
    functions: Any = importlib.import_module("pyspark.ml.functions")
    when: Any = importlib.import_module("pyspark.sql.functions").when
    column = frame["`{}`".format(name.replace("`", "``"))]  # Or a dot would name a struct's field.
    return when(column.isNotNull(), functions.vector_to_array(column))


def _as_lists(vectors: Any, field: Any) -> Any:
    """Parquet has each as a struct of its type, size, indices and values. Dense ones are type 1."""
    kinds, _, _, values = vectors.flatten()
    if set(kinds.unique().to_pylist()) <= {1, None}:
        return values
    rows = (row and field.dataType.deserialize(tuple(row.values())) for row in vectors.to_pylist())
    return load_arrow().array([None if row is None else row.toArray() for row in rows])


def _read_part(part: Path) -> Table:
    """Spark's times are microseconds, and as Arrow's usual nanoseconds some would overflow."""
    return load_arrow().parquet.read_table(part, coerce_int96_timestamp_unit="us")
