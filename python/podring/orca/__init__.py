"""BigDL-Orca's names: a script says `podring.orca` wherever it said `bigdl.orca`."""

from typing import Any

from podring import init_context
from podring import stop_context as stop_orca_context
from podring._errors import PodringError, warn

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
        raise PodringError(f"podring cannot use runtime={runtime!r}; give a cluster_mode instead")
    idle = sorted(_IDLE_OPTIONS & options.keys()) + ["init_ray_on_spark"] * init_ray_on_spark
    if idle:
        warn(f"podring has no JVM or Ray, so these have no effect: {', '.join(idle)}")
    kept = {name: value for name, value in options.items() if name not in idle}
    init_context(cluster_mode, cores=cores, memory=memory, num_nodes=num_nodes, **kept)
