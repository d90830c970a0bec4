"""The one exception that callers are expected to handle."""


class UserError(ValueError):
    """A fault in the input or the surroundings. Its message is one line that names the cause."""
