"""The calls that leave the building. A check replaces them, and never runs them."""


def refund(order: str, item: str, cents: int, idempotency_key: str | None = None) -> dict[str, str]:
    """The provider drops a call whose idempotency key it has seen before."""
    raise NotImplementedError("call your payment provider here")


def notify_reviewer(text: str) -> None:
    raise NotImplementedError("post to your review channel here")
