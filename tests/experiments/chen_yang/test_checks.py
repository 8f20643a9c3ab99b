import pytest

from experiments import checks


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("hanson_wright", marks=pytest.mark.slow),
        "assumption2_7",
        pytest.param("misprints", marks=pytest.mark.slow),
    ],
)
def test_checks_pass_on_the_library(name, make_run):
    assert checks.main(make_run(), [name]).as_expected.all()
