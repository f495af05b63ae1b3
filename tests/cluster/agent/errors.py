"""Why a pod cannot start yet. The agent reports it in the kubelet's words, and tries again."""


class NotYetError(Exception):
    def __init__(self, reason, message):
        super().__init__(message)
        self.reason = reason


class MountError(NotYetError):
    """Shows only as an Event, while the containers stay in ContainerCreating."""

    def __init__(self, volume, cause):
        super().__init__("FailedMount", f'MountVolume.SetUp failed for volume "{volume}" : {cause}')


class ConfigError(NotYetError):
    def __init__(self, message):
        super().__init__("CreateContainerConfigError", message)
