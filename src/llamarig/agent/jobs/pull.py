"""Pulls an image. Docker abandons a pull when its client disconnects, so this job is the client."""

from llamarig.agent.jobs.context import Context
from llamarig.agent.store import images
from llamarig.agent.system import docker, docker_logins
from llamarig.protocol.jobs import Pull

LAYER_ID_LENGTH = 12


def run(context: Context, work: Pull) -> None:
    layers: dict[str, bool] = {}  # whether each is complete

    def on_line(line: str) -> None:
        layer, _, event = line.strip().partition(": ")
        if len(layer) == LAYER_ID_LENGTH:
            layers[layer] = event in ("Pull complete", "Already exists")
            context.advance(sum(layers.values()), len(layers))

    images.record_pull(context.rig, work.image)
    context.phase("pulling layers")
    env = docker.environment()
    if not docker_logins.login_for(work.image):  # a credential store that is gone would fail a public image too
        env["DOCKER_CONFIG"] = str(context.home)
    context.run(docker.pull_command(work.image), f"Docker could not pull {work.image}.", env, on_line)
