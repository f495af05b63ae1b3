"""BigDL-Orca's names: a script says `podring.orca` wherever it said `bigdl.orca`."""

import importlib
from typing import Any

from podring import init_context, stop_context
from podring._context import current_context
from podring._errors import InputError, PodringError, warn

__all__ = ["OrcaContext", "init_orca_context", "stop_orca_context"]

# Only a JVM, Ray or a packed Python environment has use for these.
_IDLE_OPTIONS = {
    *("additional_archive", "jars", "penv_archive", "python_location"),
    *("redirect_spark_log", "spark_log_level"),
    *("extra_executor_memory_for_ray", "include_webui", "object_store_memory", "verbose"),
    *("num_ray_nodes", "ray_node_cpu_cores", "redis_password", "redis_port"),
}


class OrcaContext:
    """Scripts set these, and podring always does both."""

    log_output = True
    serialize_data_creator = True
    _spark: Any = None  # The session that it has started itself.

    @classmethod
    def get_spark_session(cls) -> Any:
        """The script's own session, or else one on this machine. podring itself needs no Spark."""
        try:
            sessions = importlib.import_module("pyspark.sql").SparkSession
        except ImportError as error:
            raise PodringError("get_spark_session needs the package pyspark; install it") from error
        if (session := sessions.getActiveSession()) is None:
            cores = current_context().session.opened.cores
            builder = sessions.builder.master(f"local[{cores}]").config("spark.ui.enabled", "false")
            for key in ("spark.driver.host", "spark.driver.bindAddress"):
                builder = builder.config(key, "127.0.0.1")
            session = cls._spark = builder.getOrCreate()
        return session

    @classmethod
    def get_spark_context(cls) -> Any:
        return cls.get_spark_session().sparkContext


def init_orca_context(
    cluster_mode: str | None = None,
    runtime: str = "spark",
    cores: int | str | None = None,
    memory: str | None = None,
    num_nodes: int | None = None,
    init_ray_on_spark: bool = False,
    **options: Any,
) -> None:
    """podring.init_context, with Orca's order of arguments."""
    if runtime != "spark":
        raise InputError(f"podring cannot use runtime={runtime!r}; give a cluster_mode instead")
    idle = sorted(_IDLE_OPTIONS & options.keys()) + ["init_ray_on_spark"] * init_ray_on_spark
    if idle:
        warn(f"podring has no JVM or Ray, so these have no effect: {', '.join(idle)}")
    kept = {name: value for name, value in options.items() if name not in idle}
    init_context(cluster_mode, cores=cores, memory=memory, num_nodes=num_nodes, **kept)


def stop_orca_context() -> None:
    if OrcaContext._spark is not None:
        OrcaContext._spark.stop()
        OrcaContext._spark = None
    stop_context()
