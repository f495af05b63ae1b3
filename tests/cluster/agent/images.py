"""Finds a container's image among those that the cluster was given."""

import json
import re

from tests.cluster.agent.errors import NotYetError

PLACEHOLDER = "placeholder"

_HOST = r"[a-zA-Z0-9][a-zA-Z0-9.-]*(:\d+)?"
_COMPONENT = r"[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*"
_REFERENCE = (
    rf"({_HOST}/)?{_COMPONENT}(/{_COMPONENT})*(:\w[\w.-]{{0,127}})?(@sha256:[0-9a-f]{{64}})?"
)


def with_tag(name):
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"


def pull(layout, container, *, failed_before):
    """The image's root folder and its configuration."""
    name = container["image"]
    if not re.fullmatch(_REFERENCE, name, re.ASCII):
        raise NotYetError(
            "InvalidImageName",
            f'Failed to apply default image tag "{name}": '
            f'couldn\'t parse image name "{name}": invalid reference format',
        )
    folder = layout.image(with_tag(name))
    if folder.exists():
        return folder.resolve() / "root", json.loads((folder / "config.json").read_text())
    if container["imagePullPolicy"] == "Never":
        raise NotYetError(
            "ErrImageNeverPull",
            f'Container image "{name}" is not present with pull policy of Never',
        )
    cause = f'failed to pull and unpack image "{with_tag(name)}": not found'
    if failed_before:
        raise NotYetError(
            "ImagePullBackOff", f'Back-off pulling image "{name}": ErrImagePull: {cause}'
        )
    raise NotYetError("ErrImagePull", cause)
