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
        if type(field.dataType).__name__ == "VectorUDT":
            functions: Any = importlib.import_module("pyspark.ml.functions")
            frame = frame.withColumn(field.name, functions.vector_to_array(frame[field.name]))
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
    table = arrow.concat_tables(map(arrow.parquet.read_table, sorted(folder.iterdir())))
    for position, field in enumerate(frame.schema.fields):
        if type(field.dataType).__name__ == "VectorUDT":
            vectors = map(field.dataType.deserialize, map(_as_row, table[field.name].to_pylist()))
            lists = arrow.array([vector.toArray() for vector in vectors])
            table = table.set_column(position, field.name, lists)
    return folder, table


def with_predictions(
    frame: Table, folder: Path, outputs: Sequence[NDArray[np.float32]], kept: Sequence[str]
) -> Table:
    """The rows that `pinned` wrote, and as in Orca a column "prediction" with their outputs."""
    arrow = load_arrow()
    names = (
        [PREDICTION] if len(outputs) == 1 else [f"{PREDICTION}_{i}" for i in range(len(outputs))]
    )
    if taken := set(names) & set(kept or frame.columns):
        raise InputError(f"the DataFrame has a column {min(taken)!r} already; drop or rename it")
    first = 0
    for part in sorted(folder.iterdir()):
        table = arrow.parquet.read_table(part).replace_schema_metadata()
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
    return frame.sparkSession.read.schema(schema).parquet(folder.as_uri())


def _as_row(vector: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(vector.values())
