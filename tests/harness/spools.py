"""Made-up requests of the past, as HAProxy would have spooled them."""

import os
import time

from llamarig.protocol.gateway import FOLDER


def write(rig_root, requests):
    """Each is its age in seconds, person, model, host, and its prompt's and its answer's tokens."""
    now, file = time.time(), rig_root / FOLDER / "usage-0.spool"
    with file.open("w") as spool:
        for name, (age, person, model, host, prompt, completion) in enumerate(requests):
            at = now - age
            spool.write(
                f"begin\t{name}\t{at}\t{person}\t192.0.2.7\t/v1/chat/completions\t1\n"
                f"route\t{name}\t{at}\t{model}\t{host}\n"
                f"end\t{name}\t{at + 1}\t200\t{prompt}\t0\t{completion}\t{at + 0.2}\t50\n"
            )
    os.utime(file, (0, 0))
