import signal
from dataclasses import fields

import pytest

from jfm_drivers.emulators.device import Quirks
from support.mishaps import STOCK_RIG, Wired

FLIPPED = Quirks(**{switch.name: not switch.default for switch in fields(Quirks)})


@pytest.fixture(params=[Quirks(), FLIPPED], ids=["usual", "flipped"])
def wired(request):
    """The stock finger behind the real drivers, with every unverified behaviour one way, then the other."""
    return Wired(STOCK_RIG, quirks=request.param)


def pytest_configure():
    """A job in the background inherits an ignored SIGINT, and tests that send one would wait for ever."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
