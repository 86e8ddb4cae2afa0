"""Hosts and models as data, for planning."""

import dataclasses

import yaml

from harness import hollow
from llamarig.common import gguf
from llamarig.common.gguf import Header
from llamarig.config import yamlfile
from llamarig.config.project import Project
from llamarig.planning.engine import selection
from llamarig.planning.fit import sizing
from llamarig.planning.probed import ProbedHost
from llamarig.planning.provision import tools
from llamarig.planning.service import server
from llamarig.planning.service.planned import Request
from llamarig.protocol.cards import Gpu, Nvidia
from llamarig.protocol.facts import Docker, Facts, Toolkit
from llamarig.protocol.pins import ModelPin, PinnedFile, Pins
from llamarig.protocol.state import Generation, Record, State

CARDS = {
    "3090": (86, 24576),
    "4090": (89, 24564),
    "5090": (120, 32607),
    "5060ti": (120, 16311),
    "spark": (121, None),
    "1080": (61, 8192),
    "h100": (90, 81559),
}
SSM = {"ssm.conv_kernel": 4, "ssm.state_size": 128, "ssm.group_count": 16, "full_attention_interval": 4}
QWEN = SSM | {
    "context_length": 262144,
    "vocab_size": 248320,
    "attention.key_length": 256,
    "attention.value_length": 256,
}
# As the public load logs of these models print them.
SHAPES = {
    "27b": (
        "qwen35",
        QWEN
        | {
            "block_count": 64,
            "embedding_length": 5120,
            "attention.head_count": 24,
            "attention.head_count_kv": 4,
            "ssm.inner_size": 6144,
        },
    ),
    "35b": (
        "qwen35moe",
        QWEN
        | {
            "block_count": 40,
            "embedding_length": 2048,
            "attention.head_count": 16,
            "attention.head_count_kv": 2,
            "ssm.inner_size": 4096,
        },
    ),
    "gemma": (
        "gemma4",
        {
            "block_count": 30,
            "context_length": 262144,
            "embedding_length": 2816,
            "vocab_size": 262144,
            "attention.head_count": 16,
        }
        | {"attention.head_count_kv": [8, 8, 8, 8, 8, 2] * 5, "attention.sliding_window": 1024}
        | {"attention.sliding_window_pattern": ([True] * 5 + [False]) * 5}
        | {
            f"attention.{side}_length{kind}": size
            for side in ("key", "value")
            for kind, size in (("", 512), ("_swa", 256))
        },
    ),
}


def header(shape, gib=0, mtp=False, types=("Q4_K",)):
    architecture, values = SHAPES[shape] if isinstance(shape, str) else shape
    values = values | ({"block_count": values["block_count"] + 1, "nextn_predict_layers": 1} if mtp else {})
    count = values["block_count"]
    sizes = {f"blk.{at}.all.weight": int(gib * 2**30) // count for at in range(count)}
    sizes |= {"token_embd.weight": 0, "output.weight": 0}
    return Header(
        {"general.architecture": architecture} | {f"{architecture}.{key}": value for key, value in values.items()},
        sizes,
        list(types),
    )


def facts(cards="", toolkits="", driver="580.95.05", gcc=13, **more):
    gpus = [Gpu(at, name, *CARDS[name]) for at, name in enumerate(cards.split())]
    commands = ("git", "cmake", "ninja", "c++", "cc", "ccache", "apt-get", "sudo", "sg", "dockerd")
    usual = {
        "root": "/home/me/rig",
        "home": "/home/me",
        "user": "me",
        "uid": 1000,
        "gid": 1000,
        "os": ["ubuntu", "debian"],
        "cpu": "aarch64" if "spark" in cards else "x86_64",
        "total_mib": 124546 if "spark" in cards else 64000,
        "python": "/usr/bin/python3",
        "python_venv": True,
        "systemd": True,
        "linger": True,
        "compilers": {"g++": gcc},
        "commands": {name: name for name in commands},
        "nvidia": Nvidia(gpus, driver if gpus else ""),
        "toolkits": [Toolkit(f"/usr/local/cuda-{version}", version) for version in toolkits.split()],
        "paths": {tools.OPENSSL_HEADER: "1 1"},
        "docker": Docker(installed=True, compose=True, nvidia=True),
    }
    return Facts(**usual | more)


def serving(host, spec):
    """The host's facts once it runs that."""
    state = State(services={spec.name: Record([Generation(1, 0, "me", "deploy", spec)])})
    return dataclasses.replace(host, state=state, artefacts=spec.artefacts)


def project(root, inventory):
    (root / "inventory").mkdir(exist_ok=True)
    text = inventory if isinstance(inventory, str) else yaml.safe_dump({"all": {"hosts": inventory}})
    (root / "inventory/hosts.yml").write_text(text)
    return Project(root)


def situation(root, entry, host_facts, **variables):
    """Of a host with one service, `chat`."""
    entry = yamlfile.plain(yamlfile.parse(entry, "entry")) if isinstance(entry, str) else entry
    found = project(
        root,
        {
            "box": {
                "rig_services": {"chat": {"port": 8080} | ({} if "role" in entry else {"model": "/m.gguf"}) | entry},
                **variables,
            }
        },
    )
    return ProbedHost(found.host("box"), host_facts, found.catalogue.engines, found.catalogue.compose_template)


def hollow_budget(found, files, context_mib=None):
    """The host's memory, with hollow models. `files` has the arguments of `hollow.model`, by service and part."""
    planned, headers = {}, {}
    for name in found.host.services:
        pins = Pins(models={part: ModelPin(part, "o/r", name, [PinnedFile(part, 1)]) for part in files[name]})
        planned[name] = draft(found, name, pins=pins)
        headers |= {
            path: gguf.read_file(hollow.model(*files[name][part])) for part, path in planned[name].paths.items()
        }
    sizes = sizing.Sizes(headers=headers, context_mib=context_mib or {})
    return sizing.fit_services(planned, list(planned), sizes, found)[1]


def draft(found, name="chat", **settled):
    service = found.host.services[name]
    return server.plan_server(Request(service, selection.choose(service, found), **settled), found)
