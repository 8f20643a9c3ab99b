import numpy as np
import pytest

from experiments import checks


@pytest.mark.slow
@pytest.mark.parametrize("name", checks.CHECKS)
def test_every_check_runs_has_a_control_and_is_inconclusive_on_two_replicates(name, make_run):
    run = make_run(2)
    frame = checks.main(run, [name])
    computed = frame.low == frame.high
    assert (frame.verdict[~computed] == "inconclusive").all()
    assert frame.as_expected[computed].all() and np.isfinite(frame.prediction).all()
    assert not frame.contradicts.any()
    assert {"claim"} < set(frame.role)
    assert (run.out / f"{name}.png").exists()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["theorem1", "proposition1", "r_hat", "misprints"])
def test_at_full_size_the_claims_hold_and_the_controls_fail(name, make_run):
    assert checks.main(make_run(), [name]).as_expected.all()
