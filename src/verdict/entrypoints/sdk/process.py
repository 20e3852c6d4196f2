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


class ProcessListener(Protocol):
    """Something that must act when the process forks, exits or gets a signal."""

    def before_fork(self) -> None: ...

    def after_fork_in_parent(self) -> None: ...

    def after_fork_in_child(self) -> None: ...

    def before_exit(self) -> None: ...

    def before_signal(self) -> None: ...


_listeners: list[ProcessListener] = []
# Threads may fork at the same time, and each must release just what it took.
_forking = threading.local()


def register(listener: ProcessListener) -> None:
    _listeners.append(listener)
    # The children of multiprocessing skip atexit, but run its finalizers.
    if util := sys.modules.get("multiprocessing.util"):
        _finalize_at_exit(util, os.getpid())


@cache
def _finalize_at_exit(util: ModuleType, pid: int) -> None:
    """Registers the exit hook, once in each process. One tied to an object would also run when that is collected."""
    util.Finalize(None, _before_exit, exitpriority=0)


def unregister(listener: ProcessListener) -> None:
    if listener in _listeners:
        _listeners.remove(listener)


def may_end_abruptly() -> bool:
    """Whether this may be a pool's worker, which is ended by a signal and so runs nothing at exit."""
    process = sys.modules.get("multiprocessing.process")
    return bool(process and process.current_process().daemon)


def handle_sigterm() -> None:
    """Saves records on SIGTERM, but only if the application has no handler and would end on the spot."""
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
        for listener in list(_listeners):
            listener.before_signal()
    finally:
        if is_own:
            signal.raise_signal(signal.SIGTERM)


def _before_fork() -> None:
    _forking.listeners = list(_listeners)
    for listener in _forking.listeners:
        listener.before_fork()


def _after_fork_in_parent() -> None:
    for listener in _forking.listeners:
        listener.after_fork_in_parent()


def _after_fork_in_child() -> None:
    forget_sigterm()
    for listener in _listeners:
        listener.after_fork_in_child()


@atexit.register
def _before_exit() -> None:
    for listener in list(_listeners):
        listener.before_exit()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
    )
