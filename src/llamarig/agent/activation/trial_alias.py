"""Keeps the requests of a gateway that cannot hear this host from a server that is in its gate.

Such a gateway checks the model's name before each request. So the server meets its gate under another name.
"""

import dataclasses
import re

from llamarig.protocol.spec import Spec

PREFIX = "in-its-gate-"
ALIAS = re.compile(r'--alias"?,? "?')  # up to where the name begins, in a unit or a Compose file


def of(spec: Spec) -> Spec:
    launch = spec.launch
    before = ["", *launch.argv]
    argv = [PREFIX + word if flag == "--alias" else word for flag, word in zip(before, launch.argv, strict=False)]
    definition = ALIAS.sub(lambda flag: flag[0] + PREFIX, launch.definition)
    return dataclasses.replace(spec, launch=dataclasses.replace(launch, argv=argv, definition=definition))
