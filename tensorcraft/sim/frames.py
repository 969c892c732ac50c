"""Split a function's frame into its local arrays, so that an overrun from one into the next is out of bounds.

The compiler lays all of them out in one variable, the depot. It takes each array's address as a constant plus
`%SPL` (the depot's local address) or `%SP` (its generic address). These constants show where the arrays start.
"""

import re
from dataclasses import replace
from itertools import pairwise

from tensorcraft.sim.ptx import Scope, Statement

_ARRAY_ADDRESS = re.compile(r"(%\w+), %SPL?, (\d+)")
_FRAME_ADDRESS = re.compile(r"%SPL, __local_depot\d+|%SP, %SPL")


def with_arrays_apart(body: Scope) -> Scope:
    """A frame stays whole if any other instruction uses it, because that may point anywhere in it."""
    users = [statement for statement in body.statements() if "%SP" in statement.operands]
    arrays = [user for user in users if user.opcode == "add.u64" and _ARRAY_ADDRESS.fullmatch(user.operands)]
    frames = [user for user in users if _FRAME_ADDRESS.fullmatch(user.operands)]
    if not arrays or len(frames) + len(arrays) != len(users) or not all(user in body.items for user in arrays):
        return body
    depot = body.variables[frames[0].operands.split()[-1]]
    assert depot.size is not None
    starts = sorted({int(user.operands.split()[-1]) for user in arrays})
    variables = {
        f"array_at_{start}": replace(depot, name=f"array_at_{start}", size=end - start)
        for start, end in pairwise([*starts, depot.size])
    }
    moves = {
        user: replace(user, opcode="mov.u64", operands=_ARRAY_ADDRESS.sub(r"\1, array_at_\2", user.operands))
        for user in arrays
    }
    others = {name: variable for name, variable in body.variables.items() if variable is not depot}
    items = [
        moves.get(item, item) if isinstance(item, Statement) else item for item in body.items if item not in frames
    ]
    return replace(body, items=items, variables=others | variables)
