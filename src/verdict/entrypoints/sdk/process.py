"""Keeps records safe when the process forks, exits or is told to end."""

import atexit
import os
import signal
import sys
import threading
from contextlib import suppress
from functools import cache
from types import ModuleType
from typing import Any, Protocol


class Guest(Protocol):
    def before_fork(self) -> None: ...

    def after_fork_in_parent(self) -> None: ...

    def after_fork_in_child(self) -> None: ...

    def before_exit(self) -> None: ...

    def before_signal(self) -> None: ...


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


def watch_sigterm() -> None:
    """Only where the application has no handler of its own, and the signal would end it on the spot."""
    _replace_handler(signal.SIG_DFL, _on_sigterm)


def forget_sigterm() -> None:
    _replace_handler(_on_sigterm, signal.SIG_DFL)


def _replace_handler(old: object, new: Any) -> None:
    with suppress(ValueError):  # only the main thread may
        if signal.getsignal(signal.SIGTERM) == old:
            signal.signal(signal.SIGTERM, new)


def _on_sigterm(*_: object) -> None:
    # A later handler may pass the signal on to this one, and then decides for itself whether the process ends.
    is_own = signal.getsignal(signal.SIGTERM) == _on_sigterm
    forget_sigterm()
    try:
        for guest in list(_guests):
            guest.before_signal()
    finally:
        if is_own:
            signal.raise_signal(signal.SIGTERM)


def _before_fork() -> None:
    _forking.guests = list(_guests)
    for guest in _forking.guests:
        guest.before_fork()


def _after_fork_in_parent() -> None:
    for guest in _forking.guests:
        guest.after_fork_in_parent()


def _after_fork_in_child() -> None:
    forget_sigterm()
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
