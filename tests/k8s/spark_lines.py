"""The options that Orca's users give spark-submit."""

from tests.k8s.workspace import conf

MOUNT = "/bigdl/nfsdata"


def volume(role, mount=MOUNT):
    key = f"spark.kubernetes.{role}.volumes.persistentVolumeClaim.nfsvolumeclaim"
    return ["--conf", f"{key}.options.claimName=data", "--conf", f"{key}.mount.path={mount}"]


def orca_line(space, mode, properties, mount=MOUNT):
    """The Python environment's files are named, as ever, but do not exist."""
    line = [
        *(
            "submit",
            "--master",
            f"k8s://{space.cluster.server}",
            "--deploy-mode",
            mode,
            "--name",
            "orca-k8s",
        ),
        *(
            "--num-executors",
            "2",
            "--executor-cores",
            "4",
            "--total-executor-cores",
            "8",
            "--executor-memory",
            "2g",
        ),
        *("--driver-cores", "2", "--driver-memory", "2g", "--archives", "env.tar.gz#environment"),
        *("--py-files", "a.zip,model.py", "--properties-file", properties),
        *conf(
            kubernetes_container_image=space.cluster.image,
            kubernetes_namespace=space.namespace,
            driver_extraClassPath="/opt/jars/*",
            executor_extraClassPath="/opt/jars/*",
            pyspark_driver_python="python",
            pyspark_python="environment/bin/python",
        ),
        *volume("executor", mount),
    ]
    if mode == "cluster":
        line += conf(
            kubernetes_authenticate_driver_serviceAccountName="podring",
            kubernetes_file_upload_path=MOUNT,
        )
        line += volume("driver", mount)
    return line
