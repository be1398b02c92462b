"""The one kind of failure that the command reports without a traceback."""


class UsageError(Exception):
    """A mistake of the user's. The message names its cause."""
