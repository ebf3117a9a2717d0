"""The exceptions that are not a fault in jclf."""


class InputError(ValueError):
    """Bad data, settings or files. The message names the cause and, where there is one, the way out."""


class LostHostError(RuntimeError):
    """Another host of a shared sweep stopped answering."""
