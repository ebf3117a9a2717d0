"""The one exception that means "fix your input", as opposed to a fault in jclf."""


class InputError(ValueError):
    """Bad data, settings or files. The message names the cause and, where there is one, the way out."""
