"""A pod's status, from the states of its containers."""

from tests.cluster import network


def container_status(spec, state, container_id=None):
    running = "running" in state
    return {
        "name": spec["name"],
        "image": spec["image"],
        "imageID": "",
        "containerID": container_id,
        "state": state,
        "ready": running,
        "started": running,
        "restartCount": 0,
    }


def pod_status(containers, address, start_time):
    """`address` is None until the pod has its network."""
    states = [container["state"] for container in containers]
    if any("waiting" in state for state in states):
        phase = "Pending"
    elif any("running" in state for state in states):
        phase = "Running"
    else:
        phase = (
            "Failed" if any(state["terminated"]["exitCode"] for state in states) else "Succeeded"
        )
    ready = all(container["ready"] for container in containers)
    conditions = {"Initialized": True, "ContainersReady": ready, "Ready": ready}
    return {
        "phase": phase,
        "conditions": [{"type": name, "status": str(met)} for name, met in conditions.items()],
        "containerStatuses": containers,
        "startTime": start_time,
        "hostIP": network.CONTROL_PLANE,
        **({"podIP": address, "podIPs": [{"ip": address}]} if address else {}),
    }
