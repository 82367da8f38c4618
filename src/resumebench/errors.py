"""The two ways a command fails. Their messages are written for the user, and shown as they are."""


class BadInput(Exception):
    """Something the user gave is wrong. Exit status 2."""


class InstrumentError(Exception):
    """The instrument failed: a trial is void, or the run stops with exit status 4."""

    log = ""  # the path of the host's log, if that says more

    def __str__(self) -> str:
        return self.without_log() + (f"\nFull log: {self.log}" if self.log else "")

    def without_log(self) -> str:
        """For records that may be published, and for logs that will not be kept."""
        return super().__str__()


class CallFailed(InstrumentError):
    """A subject raised an error where it had to succeed. It did not hang or die."""

    def __init__(self, message: str, raised: str = "", said: str = "", log: str = "") -> None:
        super().__init__(message)
        self.raised = raised  # the name of the error's class
        self.said = said  # and its message
        self.log = log


class WorkerHung(InstrumentError):
    """A worker did not answer a call in time."""


class WorkerDied(InstrumentError):
    """A worker ended in a call, and nobody had killed it."""


class HostLost(InstrumentError):
    """A host or server ended, fell silent, or ran short of disk or memory. The run stops."""
