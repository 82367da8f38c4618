import pytest


class Crash(BaseException):
    """Ends a block as a worker's death does: nobody is told."""


class Bank:
    def __init__(self):
        self.paid = []

    def pay(self, key):
        self.paid.append(key)
        return {"receipt": len(self.paid)}

    def time_out(self, key):
        self.paid.append(key)
        raise TimeoutError("no reply")


def ask(approvals, *questions, permits="call", **options):
    for question in questions or ["q1"]:
        approvals.ask("run", question, "Refund it?", permits=permits, **options)


def crash_after(approvals, work=lambda: None, question="q1"):
    with pytest.raises(Crash), approvals.answer("run", question, True):
        work()
        raise Crash
