"""Retries: a request goes to one node after another until it has an outcome or its time is up.

Every attempt at a write carries the same idempotency key, so it applies once. After an attempt that
may have been applied, a refusal proves nothing, as that attempt may still be on its way.
"""

import time
from http import HTTPStatus

from espresso.client.http import IDEMPOTENCY_KEY, Answer, NoAnswer, Request, error_of, is_success
from espresso.client.nodes import ClientClosed, NodePool, RemoteNode
from espresso.client.results import BulkResult, Written, written
from espresso.model.backoff import backoff
from espresso.model.errors import EspressoError, OutcomeUnknown, Refused, Unavailable

LEAST_ATTEMPT_SECONDS = 0.1
_SLOW_SHARE = 0.8
"""Of the default timeout, that is more than a node may spend on a sort or an aggregate."""


class RetriedRequest:
    node: RemoteNode
    """The node that was asked last."""

    def __init__(
        self, nodes: NodePool, request: Request, timeout: float, started: float | None = None
    ) -> None:
        self.may_be_applied = False
        self._nodes = nodes
        self._request = request
        self._timeout = timeout
        self._deadline = (started or time.monotonic()) + timeout
        self._delays = backoff(0.01, 1.0)
        self._tried: list[RemoteNode] = []
        self._refusal: EspressoError | None = None

    async def answer(self) -> Answer:
        """The next successful answer."""
        while True:
            try:
                self.node = await self._nodes.choose(self._request.partition_key, self._tried)
            except ClientClosed as closed:
                if self.may_be_applied:
                    raise self.unknown(closed) from closed
                raise
            self._tried.append(self.node)
            try:
                return await self._attempt()
            except EspressoError as error:
                if self.may_be_applied and self._request.is_drop:
                    raise _unknown_drop(error) from error.__cause__
                if is_worth_retrying(error) and (self._nodes.is_closed or await self.pause()):
                    continue
                if self.may_be_applied:
                    raise self.unknown(error) from error
                raise

    async def pause(self) -> bool:
        """Waits before another attempt, unless there is no time left for one."""
        delay = next(self._delays)
        if time.monotonic() + delay + LEAST_ATTEMPT_SECONDS > self._deadline:
            return False
        await self._nodes.sleep(delay)
        return True

    def unknown(self, last: EspressoError) -> OutcomeUnknown:
        error = OutcomeUnknown(
            "The write may or may not have been applied. Read it back, or repeat it under the "
            f"same idempotency key. The last attempt ended with: {last.detail}",
            idempotency_key=self._request.headers[IDEMPOTENCY_KEY],
        )
        error.__cause__ = last
        return error

    async def _attempt(self) -> Answer:
        # A connection can go dead by itself, so an attempt that can be repeated leaves time.
        share = self._timeout * (_SLOW_SHARE if self._request.is_slow else 0.5)
        left = self._deadline - time.monotonic()
        seconds = left if self._request.is_drop else min(share, left)
        try:
            answer = await self._nodes.exchange(
                self.node, self._request, max(seconds, LEAST_ATTEMPT_SECONDS)
            )
            if answer.is_success:
                return answer
            error = answer.problem() or self._from_intermediary(answer.response.status)
        except NoAnswer as failure:
            self.may_be_applied |= self._request.is_write and failure.was_sent
            # The deadline often cuts the last attempt short, and an earlier one had the cause.
            raise Unavailable(
                f"No node answered within {self._timeout:g} s ({failure}). "
                + (
                    f"Before that, one said: {self._refusal.detail}"
                    if self._refusal
                    else "Check that the server is running."
                )
            ) from failure
        self._refusal = error
        self.may_be_applied |= self._request.is_write and not is_unapplied(error)
        raise error

    def _from_intermediary(self, status: int) -> EspressoError:
        cause = f"HTTP {status} came from something other than Espresso, such as a proxy"
        if status >= 500 or status == HTTPStatus.TOO_MANY_REQUESTS:
            self._nodes.avoid(self.node)
            raise NoAnswer(self.node.url, cause)
        advice = "Check its settings."
        if status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
            size = len(self._request.body or b"")
            advice = f"Let it take a body of {size:,} bytes: in nginx, raise client_max_body_size."
        refusal = Refused(f"{self.node.url}: {cause}. {advice}")
        refusal.status = status
        return refusal


def _unknown_drop(last: EspressoError) -> OutcomeUnknown:
    if isinstance(last, OutcomeUnknown):
        return last
    return OutcomeUnknown(
        "The drop may or may not have been made, and client.schemas.databases() shows which. "
        f"It was not sent again, since the name may have been given out anew. {last.detail}"
    )


def is_worth_retrying(error: EspressoError) -> bool:
    return error.status in (429, 503, 504)


def is_unapplied(error: EspressoError) -> bool:
    return error.status < 500 or error.status == Unavailable.status


async def send_bulk(retried: RetriedRequest) -> BulkResult:
    """Gathers the outcomes of a bulk request's operations over its attempts.

    The whole request is sent again under its key: the server replays what it has applied, and
    performs the rest in order.
    """
    results = _results(await retried.answer())
    errors = BulkResult(results).errors
    in_doubt = {index for index, error in errors.items() if not is_unapplied(error)}
    while any(map(is_worth_retrying, errors.values())) and await retried.pause():
        try:
            latest = _results(await retried.answer())
        except EspressoError:
            break  # Each operation is left with the failure that it had.
        for index in errors:
            results[index] = latest[index]
        errors = BulkResult(results).errors
        in_doubt |= {index for index, error in errors.items() if not is_unapplied(error)}
    for index, error in errors.items():
        if retried.may_be_applied or index in in_doubt:
            results[index] = retried.unknown(error)
    return BulkResult(results)


def _results(answer: Answer) -> list[Written | EspressoError]:
    return [
        written(result) if is_success(result) else error_of(result) for result in answer.results()
    ]
