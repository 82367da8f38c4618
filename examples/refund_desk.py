"""A web service on `Approvals`, with no agent framework. Any number of replicas may share a store.

    pip install ./core fastapi uvicorn
    export DATABASE=approvals.db   # or postgresql://...
    export STAFF='{"ada": {"token": "choose-one", "roles": ["reviewer", "operator"]}}'
    uvicorn --app-dir examples refund_desk:api

    curl -X PUT localhost:8000/cases/17 --json '{"order": "A-1", "cents": 250}'
    curl --oauth2-bearer choose-one localhost:8000/questions
    curl --oauth2-bearer choose-one localhost:8000/cases/17/answers \\
        --json '{"question": "refund", "yes": true}'

The folder `cases` stands for your framework's store. A customer's routes check nobody: put your
own sign-in before them.
"""

import asyncio
import logging
import os
import pathlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Annotated, Any, Literal

from fastapi import Body, FastAPI, HTTPException, Path, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field, PositiveInt, StrictBool
from staff import Operator, Reviewer

import resumegate
from resumegate import Approvals, LogEntry, Pending, Refused, Status

SWEEP_EVERY_S, SHUTDOWN_S, DAY_S = 5.0, 25.0, 86_400
CASES = pathlib.Path("cases")
logger = logging.getLogger("refund_desk")
approvals = Approvals(os.environ.get("DATABASE", "approvals.db"), name="refund-desk")

# The workflow


class Declined(Exception):
    """The bank said no, so nothing was paid."""


def send_to_bank(order: str, cents: int, key: str) -> str:
    """Stands for a payment provider, which keeps `key` with the refund for an operator to find."""
    print(f"refunded {cents} of {order} under key {key}", flush=True)
    return f"refund-{key[:8]}"


class Refund(BaseModel):
    order: str
    cents: PositiveInt


class Case(BaseModel):
    refund: Refund
    outcome: Literal["waiting", "rejected", "declined", "paid"] = "waiting"
    receipt: str | None = None


def load(case_id: str) -> Case | None:
    with suppress(FileNotFoundError):
        return Case.model_validate_json((CASES / case_id).read_bytes())
    return None


def save(case_id: str, case: Case) -> None:
    CASES.mkdir(exist_ok=True)
    (draft := CASES / f"{case_id}.{os.getpid()}").write_text(case.model_dump_json())
    draft.replace(CASES / case_id)


def decide(case_id: str, question: str, yes: bool, by: str | None = None) -> None:
    """A sweep calls this too, so it loads the case within the block and may find it done."""
    with approvals.answer(case_id, question, yes, by=by):
        if (case := load(case_id)) is None:
            raise HTTPException(404, "there is no such case")
        if case.outcome != "waiting":
            return
        refund, case.outcome = case.refund, "paid" if yes else "rejected"
        try:
            if yes:
                # If your bank drops repeats of a key, add idempotent=True: then no doubt arises.
                case.receipt = approvals.once(
                    None,
                    "refund",
                    lambda key: send_to_bank(refund.order, refund.cents, key),
                    name="refund",
                    details=refund,
                    identity=refund.order,
                    across_runs=True,  # The same order may come up in two cases.
                    no_effect=Declined,
                )
        except Declined:
            case.outcome = "declined"
        save(case_id, case)


# The service. Its routes are not async, so a client that hangs up cancels no refund.


async def sweep_until(stopping: asyncio.Event) -> None:
    while not stopping.is_set():
        try:
            for case_id, status in (await approvals.asweep(decide)).items():
                logger.warning("case %r needs a person: %s", case_id, status.error)
        except Exception:
            logger.exception("the sweep failed")
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(stopping.wait(), SWEEP_EVERY_S)


@asynccontextmanager
async def lifespan(api: FastAPI) -> AsyncIterator[None]:
    await approvals.asetup()
    sweeper = asyncio.create_task(sweep_until(stopping := asyncio.Event()))
    yield
    stopping.set()
    await asyncio.wait([sweeper], timeout=SHUTDOWN_S)


api = FastAPI(lifespan=lifespan)
CaseId = Annotated[str, Path(pattern=r"^[\w-]{1,100}$")]
HTTP_STATUS: dict[type, int] = {
    resumegate.UnknownTicket: 404,
    resumegate.Expired: 410,
    resumegate.Cancelled: 410,
    resumegate.InDoubt: 423,
    resumegate.Busy: 503,
    resumegate.LeaseLost: 503,
}


@api.exception_handler(Refused)
def refused(request: Request, refusal: Refused) -> JSONResponse:
    reply = {"error": type(refusal).__name__, "detail": str(refusal), "state": refusal.state}
    return JSONResponse(reply, HTTP_STATUS.get(type(refusal), 409))


# For customers


@api.put("/cases/{case_id}")
def open_case(case_id: CaseId, refund: Refund) -> Case:
    """The same request again changes nothing. Another refund under the same id gets 409."""
    with approvals.turn(case_id):
        approvals.ask(case_id, "refund", refund, permits=("refund", refund), expires_s=7 * DAY_S)
        if (case := load(case_id)) is None:
            save(case_id, case := Case(refund=refund))
    return case


@api.get("/cases/{case_id}")
def read_case(case_id: CaseId) -> dict[str, Any]:
    if (case := load(case_id)) is None:
        raise HTTPException(404, "there is no such case")
    return case.model_dump() | {"state": approvals.status(case_id).state}


# For reviewers


@api.get("/questions")
def list_questions(reviewer: Reviewer, after: str | None = None) -> list[Pending]:
    """For the next page, `after` is the last question's `cursor`."""
    try:
        return approvals.pending(after=after)
    except ValueError as error:
        raise HTTPException(422, str(error)) from error


class Answer(BaseModel):
    question: Annotated[str, Field(pattern=r"^[\w-]{1,100}$")]
    yes: StrictBool


@api.post("/cases/{case_id}/answers")
def answer(case_id: CaseId, reviewer: Reviewer, given: Answer) -> dict[str, Any]:
    decide(case_id, given.question, given.yes, by=reviewer)
    return read_case(case_id)


# For operators. After a verdict, the next sweep finishes the case.


@api.get("/doubts")
def list_doubts(operator: Operator) -> dict[str, Status]:
    return approvals.stalled()


@api.post("/cases/{case_id}/doubts/{key}/resolve", status_code=202)
def resolve(
    case_id: CaseId, key: str, operator: Operator, receipt: Annotated[str, Body(embed=True)]
) -> None:
    """The bank has a refund under this key."""
    approvals.resolve(case_id, key, receipt, by=operator)


@api.post("/cases/{case_id}/doubts/{key}/retry", status_code=202)
def retry(case_id: CaseId, key: str, operator: Operator) -> None:
    """The bank has no refund under this key, and none can still be on its way."""
    approvals.retry(case_id, key, by=operator)


@api.get("/cases/{case_id}/log")
def read_log(case_id: CaseId, operator: Operator) -> list[LogEntry]:
    return approvals.log(case_id)


@api.delete("/cases/{case_id}", status_code=204)
def forget(case_id: CaseId, operator: Operator) -> None:
    approvals.forget(case_id)
    (CASES / case_id).unlink(missing_ok=True)
