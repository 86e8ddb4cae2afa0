"""Handles llama-server in router mode, where it has no model itself and starts a server for each preset."""

import copy

from llamarig.config import flags
from llamarig.importer import arguments, common_keys
from llamarig.importer.llama_server import SOURCE_FLAGS
from llamarig.importer.records import SECRET_LEFT_OUT, Launch, ParsedInput, Report, for_display
from llamarig.protocol.foreign import USUAL_PORTS

ROUTER_FLAGS = ("models-preset", "models-dir", "models-max", "models-autoload", "no-models-autoload")
NOT_INHERITED = (*ROUTER_FLAGS, "host", "port", "alias", *arguments.SECRET_FLAGS)


def settings(launch: Launch) -> dict[str, str]:
    """Returns the launch's flags by name, from its environment and its command line."""
    pairs = (*arguments.pairs_in(launch.env), *flags.pairs(launch.words))
    return {flags.lookup(key).name: str(value or "") for key, value in pairs}


def is_a_router(launch: Launch) -> bool:
    names = settings(launch).keys()
    return bool(names & set(ROUTER_FLAGS)) and not names & set(SOURCE_FLAGS["model"])


def why_it_has_no_role(router: Launch) -> str:
    values = settings(router)
    if file := values.get("models-preset"):
        return (
            f"It is a router, whose models are in {for_display(file)}. Import both: `cat THIS THAT | llamarig import`."
        )
    folder = for_display(values.get("models-dir", "its cache"))
    return f"It is a router for the models in {folder}. Paste a section `[NAME]` with `model = FILE` after it for each."


def inherited_flags(router: Launch, parsed: ParsedInput) -> dict[str, list[str]]:
    """Returns the words of each flag that the router passes to its models, and warns of the settings that are lost."""
    values = settings(router)
    port = common_keys.client_port(router.published, values.get("port", ""), USUAL_PORTS, Report())
    if is_a_router(router):
        old_default, new_default = USUAL_PORTS
        gateway = f"`rig_gateway: {{port: {port or old_default}}}`"
        if not (port or router.image):
            gateway += f", or port {new_default} if it was a recent build of mainline"
        parsed.warnings.append(f"A gateway takes the router's place. For its clients, give a host {gateway}.")
    parsed.warnings += [f"The router's --{name} {SECRET_LEFT_OUT}" for name in arguments.SECRET_FLAGS if name in values]
    if values.get("host", "0.0.0.0") != "0.0.0.0":
        parsed.warnings.append("The router's --host was left out. Use rig_bind.")
    if "models-dir" in values:
        parsed.warnings.append(f"Models in {for_display(values['models-dir'])} that have no section were left out.")
    if values.get("models-max", "1") != "1":
        parsed.warnings.append("--models-max was left out. Models that fit together are loaded together.")
    inherited: dict[str, list[str]] = {}
    for key, value in flags.pairs(router.words):
        if (name := flags.lookup(key).name) not in NOT_INHERITED:
            flag_values = value if isinstance(value, list) else [value]
            inherited.setdefault(name, []).extend(word for word in (key, *flag_values) if word)
    return inherited


def model_launch(router: Launch, name: str) -> Launch:
    """Returns a launch, still without flags, for one of the router's models. It has the router's binary and folder."""
    launch = copy.deepcopy(router)
    launch.words = []
    launch.env = {key: value for key, value in router.env.items() if arguments.flag_of(key) not in NOT_INHERITED}
    launch.published = {}
    launch.name = name
    launch.aliases = [name]
    launch.load_keys = {"load": "on_demand"}
    launch.share = "router" if settings(router).get("models-max") == "1" else ""
    return launch
