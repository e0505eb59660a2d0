"""`python failing_planner.py FILE ... serve FLAGS`: a node whose planner raises if FILE exists."""

import sys
from functools import partial
from pathlib import Path

from espresso.cli import main, roles
from espresso.cluster.planner import plan


def plan_or_raise(situation):
    if Path(sys.argv[1]).exists():
        raise ZeroDivisionError("the planner has a bug")
    return plan(situation)


if __name__ == "__main__":
    roles.Controller = partial(roles.Controller, planner=plan_or_raise)
    main(sys.argv[sys.argv.index("serve") :])
