"""The outcomes of a bulk request's operations, gathered over its attempts.

The whole request is sent again under its key: the server replays what it has applied, and
performs the rest in order.
"""

from espresso.client.calls import Call, is_unapplied, is_worth_retrying
from espresso.client.messages import Answer
from espresso.client.results import BulkResult, Written
from espresso.model.errors import EspressoError


async def settle(call: Call) -> BulkResult:
    results = _results(await call.answer())
    errors = BulkResult(results).errors
    in_doubt = {index for index, error in errors.items() if not is_unapplied(error)}
    while any(map(is_worth_retrying, errors.values())) and await call.pause():
        try:
            latest = _results(await call.answer())
        except EspressoError:
            break  # Each operation is left with the failure that it had.
        for index in errors:
            results[index] = latest[index]
        errors = BulkResult(results).errors
        in_doubt |= {index for index, error in errors.items() if not is_unapplied(error)}
    for index, error in errors.items():
        if call.may_be_applied or index in in_doubt:
            results[index] = call.unknown(error)
    return BulkResult(results)


def _results(answer: Answer) -> list[Written | EspressoError]:
    return [
        Written(tuple(result["key"]), result.get("etag", ""), result["scn"])
        if result["status"] < 300
        else EspressoError.from_problem(result)
        for result in answer.results()
    ]
