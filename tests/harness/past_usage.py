"""Made-up requests of the past, in a gateway's record of usage."""

import time

from llamarig.agent.store.rig import Rig
from llamarig.agent.usage import database, requests
from llamarig.protocol.usage import Request


def write(rig_root, past):
    """Each is its age in seconds, person, model, host, and its prompt's and its answer's tokens."""
    now = time.time()
    with database.opened(Rig(str(rig_root), "")) as opened:
        for age, person, model, host, prompt, completion in past:
            asked = (now - age, person, "192.0.2.7", "/v1/chat/completions", model, host)
            requests.add(opened, Request(*asked, 200, 0, 0.2, 1, prompt, 0, completion, 50))
