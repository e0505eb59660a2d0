"""Switches one rule off for a while, in memory, by compiling a function with a phrase changed."""

import inspect
import re
import sys
import textwrap
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from unittest import mock


@dataclass(frozen=True)
class Edit:
    function: Callable
    old: str
    new: str

    def patch(self):
        source = textwrap.dedent(inspect.getsource(self.function))
        # Any run of white space matches any other, so that formatting the source breaks nothing.
        phrase = r"\s+".join(map(re.escape, self.old.split()))
        edited, found = re.subn(phrase, lambda _: self.new, source)
        if found != 1:
            raise LookupError(
                f"{self.function.__qualname__} has {self.old!r} {found} times, not once. "
                "Bring tests/simulation/mutants.py up to date."
            )
        module, compiled = sys.modules[self.function.__module__], {}
        exec(edited, vars(module), compiled)
        *classes, name = self.function.__qualname__.split(".")
        owner = getattr(module, classes[0]) if classes else module
        return mock.patch.object(owner, name, compiled[name])


class Mutant:
    def __init__(self, rule, name, *edits):
        self.rule, self.name, self._edits = rule, name, edits

    @contextmanager
    def applied(self):
        with ExitStack() as patches:
            for edit in self._edits:
                patches.enter_context(edit.patch())
            yield
