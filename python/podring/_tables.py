"""Tables of pandas, Arrow and Spark, which reach the executors as Parquet."""

import difflib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from podring._errors import InputError, PodringError
from podring._options import listed
from podring._tracing import Parameters
from podring._tracing.padding import lacking

# The libraries are optional, and whoever has such a table has imported its own.
Table = Any


def is_table(data: object) -> bool:
    return _is(data, "pandas", "DataFrame") or _is(data, "pyarrow", "Table") or is_spark(data)


def is_spark(data: object) -> bool:
    return _is(data, "pyspark.sql", "DataFrame")


def require_columns(table: Table, keyword: str, columns: Sequence[str]) -> None:
    names = listed(table.column_names if _is(table, "pyarrow", "Table") else table.columns)
    for column in columns:
        if column not in names:
            closest = difflib.get_close_matches(column, names, n=5, cutoff=0)
            raise InputError(
                f"{keyword} names {column!r}, which the table lacks; "
                f"its closest columns are {', '.join(map(repr, closest))}"
            )


def selected(table: Table, wanted: Sequence[str] | None) -> Table:
    """Those of the `wanted` columns that it has, or all."""
    if wanted is None:
        return table
    if _is(table, "pyarrow", "Table"):
        return table.select([name for name in table.column_names if name in wanted])
    return table[[name for name in table.columns if str(name) in wanted]]


def write_table(table: Table, path: Path) -> None:
    arrow = load_arrow()
    if _is(table, "pandas", "DataFrame"):
        try:
            table = arrow.Table.from_pandas(table.rename(columns=str), preserve_index=False)
        except (arrow.ArrowException, ValueError) as error:
            raise InputError(f"cannot store the table: {error}; give it one type") from error
    arrow.parquet.write_table(table, path)


def read_predictions(path: Path, data: object, keep_cols: Sequence[str]) -> Table:
    """A table of the same kind as `data`, whose own columns stay as they were. Arrow for a URI."""
    table = load_arrow().parquet.read_table(path)
    if not _is(data, "pandas", "DataFrame"):
        return table
    frame: Table = data
    kept = frame.rename(columns=str)[list(keep_cols)]
    added = table.column_names[len(keep_cols) :]
    return kept.assign(**{name: table[name].to_numpy() for name in added})


def inputs_of(feature_cols: Sequence[str], parameters: Parameters) -> dict[str, list[str]]:
    """Columns go to the parameters of their names, or to the only one, or in order as in Orca."""
    names = parameters.required or parameters.positional[:1]
    if len(feature_cols) < len(names):
        names = [name for name in names if name not in lacking(parameters, feature_cols)]
    if set(feature_cols) <= set(parameters.names):
        return {column: [column] for column in feature_cols}
    if parameters.rest and len(feature_cols) > len(parameters.positional) > 0:
        names = parameters.name_positions(len(feature_cols))
    unnamed = [name for name in names if name not in feature_cols]
    others = [column for column in feature_cols if column not in names]
    named = {name: [name] for name in names if name in feature_cols}
    if len(unnamed) == 1:
        return named | {unnamed[0]: others}
    if len(unnamed) != len(others):
        raise InputError(
            f"feature_cols has {len(feature_cols)} columns, but forward takes {', '.join(names)}; "
            "give a column for each, or inputs={'parameter': ['column', ...]}"
        )
    return named | {name: [column] for name, column in zip(unnamed, others, strict=True)}


def _is(data: object, module: str, name: str) -> bool:
    return isinstance(data, getattr(sys.modules.get(module), name, ()))


def load_arrow() -> Any:
    try:
        import pyarrow.parquet
    except ImportError as error:
        raise PodringError("tables need pyarrow; install it") from error
    return pyarrow
