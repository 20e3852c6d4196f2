import os

import pytest


def missing(reason):
    """Skips a test that this machine cannot run. CI must be able to run them all."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
