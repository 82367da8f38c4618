"""The two ways a command fails. Their messages are written for the user, and shown as they are."""


class BadInput(Exception):
    """Something the user gave is wrong. Exit status 2."""


class InstrumentError(Exception):
    """The instrument failed: a trial is void, or the run stops with exit status 4."""

    def without_log(self) -> str:
        """For records that may be published, and for logs that will not be kept."""
        return str(self).partition("\nFull log:")[0]


class CallFailed(InstrumentError):
    """A worker answered with an error a call that had to succeed. It did not hang or die."""


class HostLost(InstrumentError):
    """An agent ended or fell silent, and took its workers with it."""
