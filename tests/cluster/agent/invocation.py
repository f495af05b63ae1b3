"""Works out a container's command line, environment and user from its pod and image."""

import re
from dataclasses import dataclass

from tests.cluster import network
from tests.cluster.agent.errors import ConfigError

SERVICE_VARIABLES = {
    "KUBERNETES_SERVICE_HOST": network.CONTROL_PLANE,
    "KUBERNETES_SERVICE_PORT": str(network.API_PORT),
}


@dataclass
class Invocation:
    command: list[str]
    environment: dict[str, str]
    working_dir: str
    hostname: str
    user: int
    group: int
    other_groups: list[int]
    read_only_root: bool


def expand(text, variables):
    """Replaces $(NAME) and turns $$ into $, in one pass. An unknown name stays as written."""

    def replacement(match):
        return "$" if match[0] == "$$" else variables.get(match[1], match[0])

    return re.sub(r"\$\$|\$\(([^)]*)\)", replacement, text)


def resolve(sources, container, image):
    spec = sources.pod["spec"]
    hostname = spec.get("hostname") or sources.pod["metadata"]["name"][:63].rstrip("-.")
    # Only these can be referred to; the image's variables and HOSTNAME come later.
    variables = _variables(sources, container)
    command = [expand(word, variables) for word in container.get("command", [])]
    arguments = [expand(word, variables) for word in container.get("args", [])]
    if not command:
        command = image.get("Entrypoint", [])
        arguments = arguments or image.get("Cmd", [])

    security = spec.get("securityContext", {}) | container.get("securityContext", {})
    image_user, image_group = map(int, image["User"].split(":"))
    user = security.get("runAsUser", image_user)
    if user == 0 and security.get("runAsNonRoot"):
        raise ConfigError("container's runAsUser breaks non-root policy")
    # A user that the image does not know gets the root group, and / for a home.
    group, home = (image_group, image["WorkingDir"]) if user == image_user else (0, "/")
    fs_group = [security["fsGroup"]] if "fsGroup" in security else []
    inherited = dict(assignment.split("=", 1) for assignment in image["Env"])
    return Invocation(
        command=command + arguments,
        environment={"HOME": home, "HOSTNAME": hostname} | inherited | variables,
        working_dir=container.get("workingDir", image["WorkingDir"]),
        hostname=hostname,
        user=user,
        group=security.get("runAsGroup", group),
        other_groups=fs_group + security.get("supplementalGroups", []),
        read_only_root=security.get("readOnlyRootFilesystem", False),
    )


def _variables(sources, container):
    variables = dict(SERVICE_VARIABLES)
    for entry in container.get("envFrom", []):
        kind = "secret" if "secretRef" in entry else "configmap"
        data = _data(sources, kind, entry.get("secretRef") or entry["configMapRef"])
        variables |= {entry.get("prefix", "") + key: data[key].decode() for key in data}
    for entry in container.get("env", []):
        if "valueFrom" not in entry:
            variables[entry["name"]] = expand(entry.get("value", ""), variables)
        elif (value := _value_from(sources, entry["valueFrom"])) is not None:
            variables[entry["name"]] = value
    return variables


def _value_from(sources, source):
    match source:
        case {"fieldRef": reference}:
            return sources.field(reference["fieldPath"])
        case {"secretKeyRef": reference}:
            kind = "Secret"
        case {"configMapKeyRef": reference}:
            kind = "ConfigMap"
        case _:
            raise ConfigError(f"the test agent does not support {source}")
    data, key = _data(sources, kind.lower(), reference), reference["key"]
    if key in data:
        return data[key].decode()
    if reference.get("optional"):
        return None
    namespace = sources.field("metadata.namespace")
    raise ConfigError(f"couldn't find key {key} in {kind} {namespace}/{reference['name']}")


def _data(sources, kind, reference):
    data = sources.data(kind, reference["name"])
    if data is None and not reference.get("optional"):
        raise ConfigError(f'{kind} "{reference["name"]}" not found')
    return data or {}
