"""The monitor's use cases, as one handle."""

from msgspec import Struct

from verdict.app.monitor.backtest import Backtests
from verdict.app.monitor.policies import Policies
from verdict.app.monitor.reads import MonitorReads
from verdict.app.monitor.runner import MonitorRunner


class Monitors(Struct, frozen=True):
    policies: Policies
    runner: MonitorRunner
    reads: MonitorReads
    backtests: Backtests
