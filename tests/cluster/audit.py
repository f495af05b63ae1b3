"""The API server's record of who asked for what."""

import collections
import json

# A watch is recorded as it arrives, not when it ends. The server's own requests are left out.
POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["ResponseStarted", "ResponseComplete", "Panic"],
    "rules": [{"level": "None", "users": ["system:apiserver"]}, {"level": "Metadata"}],
}


def count_requests(log, user_agent, namespace=None):
    """A Counter of (verb, resource), such as ("get", "pods/log"), by a prefix of the user agent."""
    counts = collections.Counter()
    # What follows the last newline is still being written.
    for line in log.read_text().split("\n")[:-1]:
        event = json.loads(line)
        target = event.get("objectRef", {})
        if not event.get("userAgent", "").startswith(user_agent):
            continue
        if namespace is None or target.get("namespace") == namespace:
            resource = "/".join(target[key] for key in ("resource", "subresource") if key in target)
            counts[event["verb"], resource or event["requestURI"]] += 1
    return counts
