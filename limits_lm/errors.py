"""The one exception that callers are expected to handle."""


class UserError(ValueError):
    """A fault in the input or the surroundings. Its message is one line that names the cause."""


class HostError(UserError):
    """A run across hosts has failed. The process should end without waiting for the others."""
