"""The error whose message is shown to users unchanged."""


class HyoidError(Exception):
    """Its message names the cause and, where there is one, the fix. It never names a patient."""
