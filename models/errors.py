"""The one kind of error that is shown to people as it stands."""


class HyoidError(Exception):
    """Its message names the cause and, where there is one, the fix. It never names a patient."""
