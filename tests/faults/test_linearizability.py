from itertools import combinations, permutations

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.faults.checkers.linearizability import EMPTY, perform, unexplained
from tests.faults.history import Access, Call, Step


def access(start, end, answer, *steps):
    status = 504 if answer is None else answer[0] if answer[0] in (404, 412) else 200
    return Access(Call("", "", start, end, status), "row", steps, answer)


def put(start, end, value, status, expecting=None):
    return access(start, end, status and (status,), Step("put", 0, value, expecting))


def read(start, end, value):
    return access(start, end, (value,), Step("read", 0))


def test_a_read_may_fall_on_either_side_of_a_write_under_way():
    assert not unexplained([put(0, 9, 1, 201), read(1, 2, 0), read(3, 4, 1)])


def test_a_value_once_seen_does_not_go_back():
    stale = read(3, 4, 0)
    assert unexplained([put(0, 9, 1, 201), read(1, 2, 1), stale]) is stale


def test_an_unknown_write_takes_effect_once_at_any_later_time_or_never():
    unknown = put(1, 2, 1, None)
    assert not unexplained([unknown, read(8, 9, 0)])
    assert not unexplained([unknown, read(5, 6, 0), read(8, 9, 1)])
    assert unexplained([unknown, read(0, 0.5, 1)])
    assert unexplained([unknown, read(3, 4, 1), put(5, 6, 2, 200), read(8, 9, 1)])


def test_a_refusal_is_a_read():
    assert unexplained([put(0, 1, 1, 201), put(2, 3, 2, 412, expecting=1)])
    assert unexplained([put(0, 1, 1, 201), put(2, 5, 2, 200, 1), put(2, 5, 3, 200, 1)])


def test_half_a_transaction_is_never_seen():
    both = access(0, 9, (201, 201), Step("put", 0, 1), Step("put", 1, 2))
    assert unexplained([both, access(1, 2, (1, 0), Step("read", 0), Step("read", 1))])


@st.composite
def histories(draw):
    """Answered by the model in one order, and given times that need not agree with that order."""
    cells, accesses = EMPTY, []
    for value in range(1, draw(st.integers(2, 7))):
        kind = draw(st.sampled_from(["read", "read", "put", "put", "patch", "delete"]))
        expecting = None if kind == "read" else draw(st.none() | st.integers(0, value))
        step = Step(kind, draw(st.integers(0, 1)), 0 if kind == "delete" else value, expecting)
        answer, cells = perform(cells, [step])
        start, is_unknown = draw(st.integers(0, 6)), kind != "read" and draw(st.integers(0, 3)) == 0
        end = start + draw(st.integers(0, 3))
        accesses.append(access(start, end, None if is_unknown else answer, step))
    return accesses


def is_explained_by(order):
    cells = EMPTY
    for place, one in enumerate(order):
        answer, cells = perform(cells, one.steps)
        overtaken = (later for later in order[place:] if later.call.end < one.call.start)
        if one.answer not in (None, answer) or any(later.answer for later in overtaken):
            return False
    return True


@settings(max_examples=300)
@given(histories())
def test_the_search_agrees_with_trying_every_order(accesses):
    known = [one for one in accesses if one.answer]
    unknown = [one for one in accesses if not one.answer]
    applied = (some for size in range(len(unknown) + 1) for some in combinations(unknown, size))
    orders = (order for some in applied for order in permutations([*known, *some]))

    assert (unexplained(accesses) is None) == any(map(is_explained_by, orders))
