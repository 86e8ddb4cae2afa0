"""The gateway's settings."""

import dataclasses

from llamarig.config.hosts import Gateway
from llamarig.protocol.gateway import Settings


def test_each_key_of_the_inventory_reaches_the_gateway():
    assert Gateway.model_fields.keys() - {field.name for field in dataclasses.fields(Settings)} == {"tls"}
