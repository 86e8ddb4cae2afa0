"""Finds the agent, and asks for its archive only if the host lacks it. This is sent ahead of every session.

It must parse on old Pythons too, so that it can say that they are too old.
"""

import gc
import json
import os
import sys
import zipimport


class Importer(zipimport.zipimporter):
    def get_filename(self, fullname: str) -> str:
        """Returns a module's path. The base class compiles the module for that, and then again to run it."""
        ending = "/__init__.py" if self.is_package(fullname) else ".py"
        return os.path.join(self.archive, self.prefix, fullname.rpartition(".")[2] + ending)


def main() -> None:
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit("Python " + sys.version.split()[0] + " is too old; llamarig needs 3.10 or later as python3.")
    if sys.platform != "linux":
        sys.exit("This is " + sys.platform + "; llamarig deploys to Linux only.")
    hello = json.loads(sys.stdin.buffer.readline())
    root = os.path.realpath(os.path.join(os.path.expanduser("~"), os.path.expanduser(hello["root"])))
    source = os.path.join(root, "agent", hello["agent_digest"])
    missing = not os.path.isdir(source)
    print("\n\x1e" + json.dumps({"result": missing}), flush=True)
    if missing:
        import tempfile

        # In memory, so that a task that only looks leaves nothing behind. conda's Pythons have no os.memfd_create.
        archive = tempfile.TemporaryFile(dir="/dev/shm")  # noqa: SIM115  # it is imported from until we end
        archive.write(sys.stdin.buffer.read(int(sys.stdin.buffer.readline())))
        archive.flush()
        source = "/proc/self/fd/" + str(archive.fileno())
        sys.path_hooks.insert(0, Importer)
    sys.path.insert(0, source)
    gc.set_threshold(200_000)  # imports make many objects and little garbage

    from llamarig.agent import session

    session.serve(root, hello["agent_digest"], source, hello["libraries"])


if __name__ == "__main__":
    main()
