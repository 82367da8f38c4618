"""The bank. It applies every call, except a repeated key where it promised to drop those."""

import asyncio

from generated.faults import AT_THE_RECEIVER, die

_NOT_APPLIED = ("kill before effect", "lost request", "declined")


class Declined(ValueError):
    pass


class Receiver:
    def __init__(self, ledger, faults):
        self._ledger, self._faults = ledger, faults

    def applied(self, key):
        """The entry of the call that was applied under this key, if any."""
        return next((c for c in self._ledger.of("call") if c.applied and c.key == key), None)

    def call(self, key, *, site, kind, **details):
        """Returns a receipt: the site for which the effect was applied."""
        with self._ledger.lock:
            fault = self._faults.strikes(*AT_THE_RECEIVER)
            earlier = self.applied(key) if kind == "idempotent" else None
            applied = not earlier and fault not in _NOT_APPLIED
            self._ledger.add(
                "call", site=site, kind=kind, key=key, applied=applied, fault=fault, **details
            )
            if fault and fault.startswith("kill"):
                die()
        if fault == "declined":
            raise Declined(site)
        if fault:
            raise (TimeoutError if len(self._ledger.entries) % 2 else ConnectionResetError)(site)
        return earlier.site if earlier else site

    async def acall(self, key, **details):
        """A task that is cancelled meanwhile loses the request or the reply."""
        await asyncio.sleep(0)
        receipt = self.call(key, **details)
        await asyncio.sleep(0)
        return receipt
