"""The same service behind the gate, with an idempotency key.

resumebench check examples/refund_service/gated.toml
"""

from refunds import Refund, build, call_the_bank, serve

from resumegate import Refused, gated, once


def pay(refund: Refund) -> Refund:
    def call(key: str) -> None:
        call_the_bank(refund["order"], {"Idempotency-Key": key})

    if refund["approved"]:
        once("refund", call, idempotent=True)
    return refund


if __name__ == "__main__":
    serve(gated(build(pay), replay_safe={"approve", "pay"}, lease_s=1), Refused)
