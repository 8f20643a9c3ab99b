import dataclasses

import numpy as np
import pytest

from experiments import checks


@pytest.mark.full
@pytest.mark.usefixtures("optimised")
@pytest.mark.parametrize("name", checks.CHECKS)
def test_at_full_size_the_claims_hold_and_the_controls_fail(name, make_run):
    run = make_run()
    frame = checks.main(run, [name])
    assert frame.as_expected.all() and np.isfinite(frame.prediction).all()
    assert {"claim"} < set(frame.role)
    assert (run.out / f"{name}.png").exists()


@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
@pytest.mark.parametrize(
    "name", [pytest.param("theorem6", marks=pytest.mark.full), "hanson_wright", "factor_detection"]
)
def test_two_replicates_prove_nothing(name, make_run):
    run = make_run(2)
    frame, again = (checks.main(x, [name]) for x in (run, dataclasses.replace(run, seed=1)))
    simulated = frame.measured != again.measured
    assert simulated.any() and (frame.verdict[simulated] == "inconclusive").all()
    assert not frame.contradicts.any()
    assert frame.as_expected[frame.verdict != "inconclusive"].all()
