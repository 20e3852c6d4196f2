"""Keeps records safe when the process forks or exits."""

import atexit
import os
import sys
import threading
from functools import cache
from types import ModuleType
from typing import Protocol


class Guest(Protocol):
    def before_fork(self) -> None: ...

    def after_fork_in_parent(self) -> None: ...

    def after_fork_in_child(self) -> None: ...

    def before_exit(self) -> None: ...


_guests: list[Guest] = []
# Threads may fork at the same time, and each must release just what it took.
_forking = threading.local()


def watch(guest: Guest) -> None:
    _guests.append(guest)
    # The children of multiprocessing skip atexit, but run its finalizers.
    if util := sys.modules.get("multiprocessing.util"):
        _finalize_at_exit(util, os.getpid())


@cache
def _finalize_at_exit(util: ModuleType, pid: int) -> None:
    """Once in each process. A finalizer that is tied to an object would also run when that is collected."""
    util.Finalize(None, _before_exit, exitpriority=0)


def forget(guest: Guest) -> None:
    if guest in _guests:
        _guests.remove(guest)


def may_end_abruptly() -> bool:
    """A pool ends its workers with a signal, so nothing runs at their exit."""
    process = sys.modules.get("multiprocessing.process")
    return bool(process and process.current_process().daemon)


def _before_fork() -> None:
    _forking.guests = list(_guests)
    for guest in _forking.guests:
        guest.before_fork()


def _after_fork_in_parent() -> None:
    for guest in _forking.guests:
        guest.after_fork_in_parent()


def _after_fork_in_child() -> None:
    for guest in _guests:
        guest.after_fork_in_child()


@atexit.register
def _before_exit() -> None:
    for guest in list(_guests):
        guest.before_exit()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
    )
