"""The idempotency utility of Powertools for AWS Lambda, on Redis.

By default it forgets a call that raised, and a dead worker's claim ends with the function's time
limit, for which the lease stands here. Its safest use catches the error inside the function, and
has the longest time limit that Lambda allows.
"""

import os
from collections.abc import Callable
from types import SimpleNamespace

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"  # it imports boto3, though it makes no client

from aws_lambda_powertools.utilities.idempotency import IdempotencyConfig, idempotent_function
from aws_lambda_powertools.utilities.idempotency.exceptions import (
    IdempotencyAlreadyInProgressError,
)
from aws_lambda_powertools.utilities.idempotency.persistence.cache import CachePersistenceLayer

from resumebench.scenarios.gates.rivals.base import Result, Rival
from resumebench.scenarios.subjects.interface import Refusal, Setup

_LONGEST_LAMBDA_MS = 15 * 60_000


class Powertools(Rival):
    refusals = (IdempotencyAlreadyInProgressError,)

    def __init__(self, setup: Setup) -> None:
        safest, config = setup.gate == "powertools", IdempotencyConfig()
        left_ms = _LONGEST_LAMBDA_MS if safest else 1000 * setup.options["lease_s"]
        config.register_lambda_context(
            SimpleNamespace(get_remaining_time_in_millis=lambda: left_ms)
        )

        def step(key: str, make: Callable[[], Result]) -> Result:
            try:
                return make()
            except Exception as error:
                if not safest:
                    raise
                return {"error": repr(error)}

        self._guarded = idempotent_function(
            step,
            data_keyword_argument="key",
            persistence_store=CachePersistenceLayer(url=setup.gate_address),
            config=config,
            key_prefix=setup.store_id,
        )

    def once(self, key: str, make: Callable[[], Result]) -> Result:
        if "error" in (made := self._guarded(key=key, make=make)):
            raise Refusal(f"the call failed: {made['error']}")
        return dict(made)


open = Powertools
