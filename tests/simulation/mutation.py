"""Switches one rule off for a while, in memory, by compiling a function with a phrase changed."""

import inspect
import re
import textwrap
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass


@dataclass(frozen=True)
class Edit:
    function: Callable
    old: str
    new: str

    @contextmanager
    def patch(self):
        source = textwrap.dedent(inspect.getsource(self.function))
        # Any run of white space matches any other, so that formatting the source breaks nothing.
        phrase = r"\s+".join(map(re.escape, self.old.split()))
        edited, found = re.subn(phrase, lambda _: self.new, source)
        if found != 1:
            raise LookupError(
                f"{self.function.__qualname__} has {self.old!r} {found} times, not once. "
                "Bring its mutant in tests/simulation up to date."
            )
        compiled, original = {}, self.function.__code__
        exec(edited, self.function.__globals__, compiled)
        # Swapping the code also reaches the modules that have imported the function by name.
        self.function.__code__ = compiled[self.function.__name__].__code__
        try:
            yield
        finally:
            self.function.__code__ = original


class Mutant:
    def __init__(self, rule, name, *edits):
        self.rule, self.name, self._edits = rule, name, edits

    @contextmanager
    def applied(self):
        with ExitStack() as patches:
            for edit in self._edits:
                patches.enter_context(edit.patch())
            yield


def one(rule, name, function, old, new):
    return Mutant(rule, name, Edit(function, old, new))
