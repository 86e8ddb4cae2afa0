"""What rig_power_limit may be, and when it is a step."""

import dataclasses

import pytest

from harness.situations import facts, situation
from llamarig.common.errors import InputError
from llamarig.planning.provision import power
from llamarig.protocol.cards import Nvidia, Power

CARD = Power(0, "GPU-a", 350, 100, 390, is_persistent=False)
SECOND = dataclasses.replace(CARD, index=1, uuid="GPU-b")
SPARK = Power(0, "GPU-a", None, None, None, is_persistent=True)


def probed(tmp_path, limit, *cards, **changes):
    variables = {} if limit is None else {"rig_power_limit": limit}
    return situation(tmp_path, "{}", facts(power=list(cards), **changes), **variables)


def written(step):
    (text,) = [command.stdin for command in step.commands if command.stdin]
    return text


@pytest.mark.parametrize("limit", [280, "280", "280 W", "280w", "280 watts", [280], ["280W"], 280.0])
def test_as_people_write_it(tmp_path, limit):
    assert [step.title for step in power.steps(probed(tmp_path, limit, CARD))] == ["limit GPU 0 to 280 W"]


@pytest.mark.parametrize(
    ("limit", "cards", "said"),
    [
        (99, [CARD], "cannot be limited to 99 W"),
        ([280, 391], [CARD, SECOND], "GPU 1 cannot be limited"),
        ([280, 280, 280], [CARD, SECOND], "3 values"),
        (100, [SPARK], "takes no limit"),
        (280, [], "needs an NVIDIA card"),
        ("80%", [CARD], "rig_power_limit"),
        (0, [CARD], "rig_power_limit"),
    ],
)
def test_what_is_refused(tmp_path, limit, cards, said):
    with pytest.raises(InputError, match=said):
        power.check(probed(tmp_path, limit, *cards))


def test_a_driver_that_is_down_changes_nothing(tmp_path):
    unit = written(*power.steps(probed(tmp_path, 280, CARD)))
    down = probed(tmp_path, 280, power_unit=unit, nvidia=Nvidia(problem="driver-mismatch"))
    power.check(down)
    assert power.steps(down) == []


def test_a_limit_that_was_changed_by_hand_is_set_again_and_the_first_one_remembered(tmp_path):
    unit = written(*power.steps(probed(tmp_path, 280, CARD)))
    assert power.steps(probed(tmp_path, 280, dataclasses.replace(CARD, limit=280), power_unit=unit)) == []
    assert written(*power.steps(probed(tmp_path, 280, dataclasses.replace(CARD, limit=300), power_unit=unit))) == unit


def test_only_the_rig_root_that_set_it_lifts_it(tmp_path):
    unit = written(*power.steps(probed(tmp_path, 280, CARD)))
    (step,) = power.steps(probed(tmp_path, None, power_unit=unit))
    assert ["nvidia-smi", "--id=GPU-a", "--power-limit=350"] in [command.argv for command in step.commands]
    assert power.steps(probed(tmp_path, None, power_unit=unit, root="/srv/other")) == []
