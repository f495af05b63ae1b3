"""Usage: pandas_reader.py ENGINE FILE RESULT. Writes the seconds that reading FILE takes."""

import io
import os
import sys
import time
from pathlib import Path

import pandas
import pyarrow


def main(engine: str, file: str, result: str) -> None:
    pyarrow.set_cpu_count(len(os.sched_getaffinity(0)))
    # An engine imports more on its first use.
    pandas.read_csv(io.BytesIO(b"1,2\n"), header=None, engine=engine)
    start = time.perf_counter()
    table = pandas.read_csv(file, header=None, engine=engine)
    Path(result).write_text(str(time.perf_counter() - start))
    del table  # Only now, so that freeing it is not timed.


if __name__ == "__main__":
    main(*sys.argv[1:])
