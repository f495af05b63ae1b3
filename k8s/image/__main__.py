"""Builds podring's two images, and pushes them if given a reference. `make image` runs this."""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

from k8s.image import oci, python, root


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m k8s.image", description=__doc__)
    add = parser.add_argument
    add("reference", nargs="?", help="where to push, such as registry.example/podring:1")
    add("--build", type=Path, default=Path("build"), help="the folder with bin/ and lib/")
    add("--output", type=Path, default=Path("build/image"), help="gets root/, python/ and oci/")
    add("--without-torch", action="store_true", help="much smaller, but only for the zoo")
    add("--without-python", action="store_true", help="skip the image for a script's driver")
    add("--insecure", action="store_true", help="accept a registry without trusted TLS")
    return parser.parse_args()


def push(layout: Path, tag: str, reference: str, *, insecure: bool) -> None:
    # The policy is about signatures on the source, which was built a moment ago.
    command = ["skopeo", "--insecure-policy", "copy", f"--dest-tls-verify={not insecure}"]
    # From within the layout, because skopeo would split its path at a colon.
    if subprocess.run([*command, f"oci:.:{tag}", f"docker://{reference}"], cwd=layout).returncode:
        raise root.ImageError(
            f"could not push {reference}; check the name, and log in with `docker login` or "
            "`.env-cluster/bin/skopeo login`"
        )


def main() -> None:
    arguments = parse_arguments()
    for tool in ("patchelf", "skopeo"):
        if shutil.which(tool) is None:
            raise root.ImageError(f"{tool} is not on the PATH; run `make image`")
    # The image's user must be able to read what this one writes.
    os.umask(0o022)
    staged, layout = arguments.output / "root", arguments.output / "oci"
    stack = {oci.TAG: root.stage(arguments.build, staged, with_torch=not arguments.without_torch)}
    if not (arguments.without_torch or arguments.without_python):
        stack[oci.TAG + python.SUFFIX] = python.stage(arguments.output / "python", beneath=staged)
    config = oci.read_config(Path(__file__).with_name("Dockerfile"))
    for tag, size in oci.write_layout(layout, stack, config).items():
        print(f"Built {layout}:{tag}: {size / 1e6:.0f} MB before compression", flush=True)
        if reference := arguments.reference:
            reference = reference if tag == oci.TAG else python.reference_for(reference)
            push(layout, tag, reference, insecure=arguments.insecure)
            print(f"Pushed {reference}", flush=True)


if __name__ == "__main__":
    try:
        main()
    except root.ImageError as error:
        sys.exit(f"error: {error}")
