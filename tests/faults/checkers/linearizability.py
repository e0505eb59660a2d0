"""Searches for one order of a row's accesses that explains every answer and respects real time.

An access whose outcome is unknown may take effect at any moment after it began, or never. The
search is Wing and Gong's, with Lowe's memory of the situations that it has tried.
"""

from math import inf

from tests.faults.workloads.cells import CELLS

EMPTY = (0,) * CELLS


def perform(cells, steps):
    """The model: the answer that a lone server would give, and the cells after it."""
    changed, answer = list(cells), []
    for step in steps:
        held = changed[step.cell]
        if step.kind == "read":
            answer.append(held)
            continue
        may_be_absent = step.kind == "put" or (step.kind == "check" and step.expecting is not None)
        if not held and not may_be_absent:
            return (404,), cells
        if step.expecting not in (None, held):
            return (412,), cells
        answer.append(204 if step.kind == "delete" else 200 if held else 201)
        if step.kind != "check":
            changed[step.cell] = step.value
    return tuple(answer), tuple(changed)


def unexplained(accesses):
    """None if there is such an order; else the access beyond which no order reaches."""
    known = sorted((a for a in accesses if a.answer is not None), key=lambda a: a.call.start)
    everything = known + [access for access in accesses if access.answer is None]
    all_known = (1 << len(known)) - 1
    waiting, tried, furthest = [(0, EMPTY)], set(), 0
    while waiting:
        placed, cells = situation = waiting.pop()
        if placed & all_known == all_known:
            return None
        if situation not in tried:
            tried.add(situation)
            furthest = max(furthest, placed & all_known, key=int.bit_count)
            waiting += reversed(_moves(everything, len(known), placed, cells))
    left = (access for number, access in enumerate(known) if not furthest >> number & 1)
    return min(left, key=lambda access: access.call.end)


def _moves(accesses, known, placed, cells):
    """The situations that can come next, likeliest first."""
    moves, first_end = [], inf
    first_unplaced = (~placed & (placed + 1)).bit_length() - 1
    for number in range(first_unplaced, known):
        access = accesses[number]
        if access.call.start > first_end:
            break
        if not placed >> number & 1:
            first_end = min(first_end, access.call.end)
            answer, after = perform(cells, access.steps)
            if answer == access.answer:
                if _changes_nothing(access):
                    return [(placed | 1 << number, cells)]  # Placing it now shuts out no order.
                moves.append((placed | 1 << number, after))
    for number in range(known, len(accesses)):
        if not placed >> number & 1 and accesses[number].call.start <= first_end:
            after = perform(cells, accesses[number].steps)[1]
            if after != cells:
                moves.append((placed | 1 << number, after))
    return moves


def _changes_nothing(access):
    return access.steps[0].kind == "read" or not access.call.is_done
