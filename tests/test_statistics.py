import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import shared

from pgstudy import Claim, Estimate, Region, holm, paired, ratio, resolvable
from pgstudy.arms import in_block_order

pytestmark = pytest.mark.quick
times = st.lists(st.floats(1e-6, 1e4), min_size=6, max_size=6).map(pd.Series)


def simulated(random, blocks, true_ratio, noise=0.1):
    drift = random.lognormal(0, 0.5, blocks)
    return (
        pd.Series(scale * drift * random.lognormal(0, noise, blocks)) for scale in (true_ratio, 1)
    )


@pytest.mark.parametrize("blocks", [3, 6, 20])
def test_the_interval_covers_a_known_ratio_95_times_in_100(blocks):
    random = np.random.default_rng(blocks)
    found = [ratio(*simulated(random, blocks, 1.3)) for _ in range(2000)]
    assert 0.93 <= np.mean([each.low <= 1.3 <= each.high for each in found]) <= 0.97


def test_on_real_drift_a_query_is_rarely_called_different_from_itself():
    seconds = np.loadtxt(shared("noise/same-query-seconds.txt"))
    alarms = []
    for seed in range(10):
        for start in range(0, len(seconds) - 19, 20):
            taken = {"a": [], "b": []}
            for block in range(10):
                order = in_block_order([{"arm": "a"}, {"arm": "b"}], seed, str(start), block)
                for place, arm in enumerate(order):
                    taken[arm["arm"]].append(seconds[start + 2 * block + place])
            alarms.append(ratio(pd.Series(taken["a"]), pd.Series(taken["b"])).significant)
    assert len(alarms) > 1000
    assert np.mean(alarms) <= 0.07


def test_it_agrees_with_scipy():
    a, b = simulated(np.random.default_rng(1), 8, 1.2)
    expected = stats.ttest_rel(np.log(a), np.log(b))
    found = ratio(a, b)
    assert [found.low, found.high] == pytest.approx(np.exp(expected.confidence_interval()))
    assert found.p == pytest.approx(expected.pvalue)


@given(times, times)
def test_swapping_the_sides_inverts_the_ratio(a, b):
    assert ratio(a, b).low == pytest.approx(1 / ratio(b, a).high, rel=1e-6)


def test_only_common_blocks_are_paired_and_two_give_no_interval():
    found = ratio(pd.Series({1: 2.0, 2: 8.0, 3: 99.0}), pd.Series({1: 1.0, 2: 1.0, 4: 5.0}))
    assert (found.estimate, found.blocks, found.has_interval) == (pytest.approx(4), 2, False)
    assert found.comparison() == "inconclusive"


def test_holm_steps_down():
    corrected = holm({n: Estimate(2, 1.1, 3, 6, p) for n, p in enumerate([0.01, 0.04, 0.03])})
    assert [found.p for found in corrected.values()] == pytest.approx([0.03, 0.06, 0.06])
    assert [found.comparison() for found in corrected.values()] == [
        "slower",
        "inconclusive",
        "inconclusive",
    ]


def test_a_margin_is_symmetric_in_logarithms():
    assert Estimate(1, 0.87, 1.149, 6, 0.9).comparison(0.15) == "equivalent"
    assert Estimate(1, 0.86, 1.1, 6, 0.9).comparison(0.15) == "inconclusive"


def test_a_timeout_can_show_slower_and_never_faster():
    timed_out, other = pd.Series([5.0, 5.0, 5.0]), pd.Series([1.0, 1.1, 0.9])
    timed_out.attrs["lower_bound"] = True
    assert (ratio(timed_out, other).high, ratio(timed_out, other).comparison()) == (
        math.inf,
        "slower",
    )
    assert ratio(timed_out, other * 100).comparison() == "inconclusive"
    assert str(ratio(paired(other, timed_out))).startswith("at most")
    assert ratio(timed_out, timed_out).comparison() == "inconclusive"


@pytest.mark.parametrize(
    ("found", "verdict"),
    [
        (Estimate(4, 3.1, 5, 6), "reproduced"),
        (Estimate(2, 1.5, 2.9, 6), "not reproduced"),
        (Estimate(4, 2.9, 5, 6), "inconclusive"),
        (Estimate(9, blocks=2), "inconclusive"),
        (Estimate(), "not tested"),
    ],
)
def test_the_four_verdicts(found, verdict):
    assert Claim.about("claim", found, Region(low=3), of="a / b").verdict == verdict


def test_a_resolvable_difference_is_found_four_times_in_five():
    random = np.random.default_rng(2)
    size = resolvable(*simulated(random, 5000, 1), blocks=10)
    found = [ratio(*simulated(random, 10, 1 + size)).significant for _ in range(1000)]
    assert 0.75 <= np.mean(found) <= 0.85


def test_a_block_with_a_zero_leaves_no_interval():
    found = ratio(pd.Series([2.0, 2.1, 1.9, 2.0, 0.0]), pd.Series([1.0] * 5))
    assert (found.has_interval, found.comparison()) == (False, "inconclusive")
    assert "a zero" in Claim.about("claim", found, Region(low=1), of="a / b").reason
