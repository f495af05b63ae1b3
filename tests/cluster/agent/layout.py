"""The files through which the agent and the rest of the cluster meet."""

from urllib.parse import quote


class Layout:
    def __init__(self, folder):
        self.folder = folder
        self.credentials = folder / "credentials"
        self.pods = folder / "pods"
        # In memory, because an overlay cannot write to another, such as a CI container's disk.
        self.roots = folder / "roots"

    def image(self, name):
        """A link to the unpacked image, if there is one."""
        return self.folder / "images" / quote(name, safe="")

    def export(self, server, path):
        """A link to the exported folder, if there is one."""
        return self.folder / "exports" / quote(f"{server}:{path}", safe="")
