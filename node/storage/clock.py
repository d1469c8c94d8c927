"""Node time, for waits, leases and retention. Setting the wall clock does not change it.

Node time starts at the wall clock's reading. After that it counts only time during which the node
runs: each beat adds the monotonic seconds since the last beat. The monotonic clock restarts at each
boot, so the database has a row for each boot of each machine.
"""

import time
from functools import cache
from pathlib import Path

from sqlalchemy import bindparam, delete, func, select
from sqlalchemy.orm import Session

from node.storage.database.prepared import PreparedStatement
from node.storage.database.schema import Boot

BEAT_SECONDS = 5
LONGEST_GAP_SECONDS = 600
"""The most that one beat adds. A longer gap means that the node was stopped, or that the monotonic
clock jumped, as it can when a virtual machine is paused or moved."""
FORGET_SECONDS = 365 * 86400

_LAST_BEAT = PreparedStatement(select(Boot.node_time, Boot.elapsed).filter_by(id=bindparam("boot")))


def now(session: Session) -> float:
    """The current node time, in seconds."""
    if row := _LAST_BEAT.row_in(session, boot=_boot_id()):
        return float(row[0] + min(max(_elapsed() - row[1], 0), LONGEST_GAP_SECONDS))
    return session.scalar(select(func.max(Boot.node_time))) or time.time()


def on_the_wall(session: Session, moment: float) -> float:
    """Converts node time to wall-clock time, for showing to people."""
    return moment - now(session) + time.time()


def beat(session: Session) -> None:
    """Stores the current node time, and catches up with any machine that is ahead."""
    latest = session.scalar(select(Boot).order_by(Boot.node_time.desc()).limit(1))
    is_known = session.get(Boot, _boot_id()) is not None
    moment, elapsed, wall = now(session), _elapsed(), time.time()
    if latest and is_known:
        moment = max(moment, latest.node_time)
    elif latest:  # a new boot: running machines are at most one beat ahead of their last row
        moment += min(max(wall - latest.wall_clock, 0), BEAT_SECONDS)
        session.execute(delete(Boot).where(Boot.node_time < moment - FORGET_SECONDS))
    session.merge(Boot(id=_boot_id(), node_time=moment, elapsed=elapsed, wall_clock=wall))
    session.flush()


def _elapsed() -> float:
    return time.monotonic()


@cache
def _boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
