"""Which settings `tune` tries, and when one has won."""

import random

from llamarig.planning import tuning


def test_noise_is_seldom_a_win_and_a_real_gain_nearly_always():
    chance = random.Random(1)

    def rate(gain):
        return (
            sum(
                tuning.is_faster(
                    [chance.gauss(100 + gain, 5) for _ in range(6)], [chance.gauss(100, 5) for _ in range(6)]
                )
                for _ in range(500)
            )
            / 500
        )

    assert rate(0) < 0.04 and rate(20) > 0.98 and not tuning.is_faster([101, 101], [100, 100])


def test_speculation_is_always_tried_off_and_cache_types_only_if_allowed():
    args, setup = (
        {"spec-type": "draft-mtp", "spec-draft-n-max": "5", "temp": "1"},
        tuning.Setup(4, 8, True, True, cache_types=False),
    )
    assert tuning.apply_change(args, next(tuning.STAGES["speculation"](args, setup))) == {"temp": "1"}
    assert not list(tuning.STAGES["cache types"](args, setup))
