"""llama-server in router mode, which has no model of its own, and starts a server for each of its presets."""

import copy

from llamarig.config import flags
from llamarig.importer import arguments, surroundings
from llamarig.importer.llama_server import SOURCES
from llamarig.importer.records import Found, Launch, shown
from llamarig.importer.report import NO_KEYS, Report
from llamarig.protocol.foreign import USUAL_PORTS

ITS_OWN = ("models-preset", "models-dir", "models-max", "models-autoload", "no-models-autoload")
NOT_PASSED_ON = (*ITS_OWN, "host", "port", "alias", *arguments.SECRET_FLAGS)


def settings(launch: Launch) -> dict[str, str]:
    pairs = (*arguments.pairs_in(launch.env), *flags.pairs(launch.words))
    return {flags.lookup(key).name: str(value or "") for key, value in pairs}


def is_a_router(launch: Launch) -> bool:
    given = settings(launch).keys()
    return bool(given & set(ITS_OWN)) and not given & set(SOURCES["model"])


def why_it_has_no_role(router: Launch) -> str:
    given = settings(router)
    if file := given.get("models-preset"):
        return f"It is a router, whose models are in {shown(file)}. Import both: `cat THIS THAT | llamarig import`."
    folder = shown(given.get("models-dir", "its cache"))
    return f"It is a router for the models in {folder}. Paste a section `[NAME]` with `model = FILE` after it for each."


def flags_for_every_model(router: Launch, found: Found) -> dict[str, list[str]]:
    """By name, as words. The user is told what becomes of the router itself."""
    given = settings(router)
    port = surroundings.clients_port(router.published, given.get("port", ""), USUAL_PORTS, Report())
    if is_a_router(router):
        former, today = USUAL_PORTS
        gateway = f"`rig_gateway: {{port: {port or former}}}`"
        if not (port or router.image):
            gateway += f", or port {today} if it was a recent build of mainline"
        found.warnings.append(f"A gateway takes the router's place. For its clients, give a host {gateway}.")
    found.warnings += [f"The router's --{name} {NO_KEYS}" for name in arguments.SECRET_FLAGS if name in given]
    if given.get("host", "0.0.0.0") != "0.0.0.0":
        found.warnings.append("The router's --host was left out. Use rig_bind.")
    if "models-dir" in given:
        found.warnings.append(f"Models in {shown(given['models-dir'])} that have no section were left out.")
    if given.get("models-max", "1") != "1":
        found.warnings.append("--models-max was left out. Models that fit together are loaded together.")
    passed: dict[str, list[str]] = {}
    for key, value in flags.pairs(router.words):
        if (name := flags.lookup(key).name) not in NOT_PASSED_ON:
            values = value if isinstance(value, list) else [value]
            passed.setdefault(name, []).extend(word for word in (key, *values) if word)
    return passed


def model_of(router: Launch, name: str) -> Launch:
    """Still without flags. It runs where the router does, from the same binary."""
    launch = copy.deepcopy(router)
    launch.words = []
    launch.env = {key: value for key, value in router.env.items() if arguments.flag_of(key) not in NOT_PASSED_ON}
    launch.published = {}
    launch.name = name
    launch.aliases = [name]
    launch.loading = {"load": "on_demand"}
    launch.share = "router" if settings(router).get("models-max") == "1" else ""
    return launch
