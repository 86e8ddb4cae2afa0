"""Plans rig_power_limit: sets it now, installs a unit that sets it at boot, and restores what that unit recorded."""

from llamarig.common.errors import InputError
from llamarig.planning import ownership
from llamarig.planning.probed import ProbedHost
from llamarig.planning.provision.step import Command, Step, write
from llamarig.protocol import unitfile
from llamarig.protocol.cards import Power
from llamarig.protocol.names import POWER_UNIT, POWER_UNIT_FILE

# The first command fails until the driver has loaded. systemd ignores settings that begin with X-.
UNIT = """\
# Written by llamarig, which removes it with rig_power_limit or at `destroy`.
[Unit]
Description=llamarig: GPU power limit
StartLimitIntervalSec=infinity
StartLimitBurst=120

[Service]
Type=oneshot
ExecStart=nvidia-smi --list-gpus
{commands}Restart=on-failure
RestartSec=5
X-RigRoot={root}
{before}
[Install]
WantedBy=multi-user.target
"""

Setting = tuple[int, bool]  # watts, and whether the card is in persistence mode


def check(probed: ProbedHost) -> None:
    """Raises InputError if the host cannot apply rig_power_limit."""
    facts, limits = probed.facts, probed.host.variables.rig_power_limit
    if not limits or not facts.python or facts.nvidia.problem:  # without Python or a driver, it cannot be checked yet
        return
    where = f"rig_power_limit of {probed.host.name}"
    if not (facts.power and facts.systemd):
        raise InputError(f"{where} needs an NVIDIA card, and systemd to set it at each boot.", "Remove it.")
    if len(limits) not in (1, len(facts.power)):
        raise InputError(
            f"{where} has {len(limits)} values, and the host has {len(facts.power)} cards.",
            "Give one for all, or one for each in nvidia-smi's order.",
        )
    for card, watts in _wanted_limits(probed):
        if card.limit is None or card.lowest is None or card.highest is None:
            raise InputError(f"{where}: GPU {card.index} takes no limit.", "Remove it, or give that card null.")
        if not card.lowest <= watts <= card.highest:
            raise InputError(
                f"{where}: GPU {card.index} cannot be limited to {watts} W.",
                f"Choose from {card.lowest:g} to {card.highest:g}.",
            )


def steps(probed: ProbedHost) -> list[Step]:
    facts = probed.facts
    if not any(probed.host.variables.rig_power_limit):
        return removal_steps(probed) if facts.power_unit and not ownership.unknown_services(probed) else []
    wanted = _wanted_limits(probed)
    if not wanted:
        return []
    original = _original_settings(facts.power_unit)
    before = {card.uuid: original.get(card.uuid, (round(card.limit or 0), card.is_persistent)) for card, _ in wanted}
    argvs = [argv for card, watts in wanted for argv in _set_commands(card.uuid, (watts, True))]
    text = UNIT.format(
        commands="".join(f"ExecStart=-{unitfile.command(argv)}\n" for argv in argvs),
        root=facts.root,
        before="".join(f"X-Before={uuid} {watts} {int(persistent)}\n" for uuid, (watts, persistent) in before.items()),
    )
    if text == facts.power_unit and all(card.limit == watts for card, watts in wanted):
        return []
    commands = [
        *_restore_commands({uuid: earlier for uuid, earlier in original.items() if uuid not in before}),
        write(POWER_UNIT_FILE, text),
        Command(["systemctl", "enable", "--no-reload", POWER_UNIT]),
        *map(Command, argvs),
    ]
    title = "limit " + ", ".join(f"GPU {card.index} to {watts} W" for card, watts in wanted)
    remedy = "Under WSL, in a container and on most laptops the driver takes none: remove rig_power_limit."
    return [Step(title, commands, remedy=remedy)]


def removal_steps(probed: ProbedHost) -> list[Step]:
    """Returns the step that removes the limit, or none if another rig_root has set it."""
    unit = probed.facts.power_unit
    if not {probed.facts.root, ownership.former_root(probed)} & set(unitfile.settings(unit, "X-RigRoot")):
        return []
    commands = [
        Command(["systemctl", "disable", "--now", "--no-reload", POWER_UNIT], may_fail=True),
        *_restore_commands(_original_settings(unit)),
        Command(["rm", "-f", POWER_UNIT_FILE]),
    ]
    return [Step("lift the power limit", commands)]


def _wanted_limits(probed: ProbedHost) -> list[tuple[Power, int]]:
    cards, limits = probed.facts.power, probed.host.variables.rig_power_limit
    per_card = limits * len(cards) if len(limits) == 1 else limits
    return [(card, watts) for card, watts in zip(cards, per_card, strict=False) if watts]


def _original_settings(unit: str) -> dict[str, Setting]:
    """Returns, by UUID, each card's setting from before llamarig first changed it."""
    lines = [line.split() for line in unitfile.settings(unit, "X-Before")]
    return {uuid: (int(watts), persistent == "1") for uuid, watts, persistent in lines}


def _restore_commands(cards: dict[str, Setting]) -> list[Command]:
    """Returns the commands that restore these settings. They may fail, since a card may have been removed."""
    return [Command(argv, may_fail=True) for uuid, earlier in cards.items() for argv in _set_commands(uuid, earlier)]


def _set_commands(uuid: str, setting: Setting) -> list[list[str]]:
    watts, is_persistent = setting
    smi = ["nvidia-smi", f"--id={uuid}"]
    return [[*smi, f"--persistence-mode={int(is_persistent)}"], [*smi, f"--power-limit={watts}"]]
