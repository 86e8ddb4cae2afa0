"""The table of a service's states."""

import typing

from llamarig.protocol.service_state import STATES, ServiceState


def test_each_state_has_its_row():
    assert set(STATES) == set(typing.get_args(ServiceState))
