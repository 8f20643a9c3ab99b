"""Codes for missing values, counters and wrong labels are refused, and real data are not."""

import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import ssml_jax as sj
from ssml_jax.estimators import SDPKMeans, SpectralMetric, SubjectMatcher, compare_groups
from ssml_jax.estimators.codes import missing_code
from ssml_jax.estimators.counters import check_counters
from tests.helpers import KEY

SUBJECTS, ARMS = np.arange(180) // 3, np.arange(180) // 90
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    RNG.normal(size=(60, 4))[SUBJECTS] + RNG.normal(size=(180, 4)), columns=[*"abcd"]
)
USES = [
    lambda x: compare_groups(x, ARMS, SUBJECTS),
    lambda x: compare_groups(x, ARMS, SUBJECTS, distance="cityblock"),
    lambda x: SpectralMetric().fit(x, groups=SUBJECTS),
    lambda x: SpectralMetric().partial_fit(x, groups=SUBJECTS),
    lambda x: SubjectMatcher(missing="use").fit(x, groups=SUBJECTS),
    lambda x: SDPKMeans(2).fit(x),
]


@pytest.mark.parametrize("share", [0, 0.15, 0.6])
@pytest.mark.parametrize(
    ("column", "code"),
    [
        *((TABLE.b, x) for x in (-999, 9999, -99.9, 99)),
        (np.exp(3 * TABLE.b), -999),
        (RNG.integers(1, 6, 180), 99),
        (RNG.poisson(0.1, 180), -9),
    ],
)
def test_a_code_for_a_missing_value_is_refused_by_its_place(column, code, share):
    coded = (np.arange(180) == 7) | (
        (np.arange(180) > 7) & (np.random.default_rng(1).random(180) < share)
    )
    for use in USES:
        with pytest.raises(ValueError, match=f"{code} at row 7, column 'b'.*missing value"):
            use(TABLE.assign(b=np.where(coded, code, column)))
    with pytest.raises(ValueError, match=f"covariate 0 has {code} at row 7"):
        compare_groups(TABLE, ARMS, SUBJECTS, covariates=np.where(coded, code, column))


@pytest.mark.parametrize("rows", [12, 30, 200])
def test_zeros_long_tails_ranks_and_sorted_tables_pass(rows):
    rng = np.random.default_rng(0)
    heavy, present = rng.lognormal(2, 2, (rows, 2000)), rng.random((rows, 2000)) < 0.1
    tables = [
        heavy,
        heavy.round(),
        heavy * present,
        (heavy * present).round(),
        rng.standard_cauchy(heavy.shape),
    ]
    tables += [
        np.log10(heavy * present + 1e-9),
        heavy.argsort(axis=0) + 1.0,
        heavy[heavy[:, 0].argsort()],
    ]
    tables += [
        np.minimum(rng.normal(90, 9, heavy.shape), 99),
        500 * present + present * rng.normal(size=heavy.shape),
    ]
    for x in tables:
        assert missing_code(x) is None
        check_counters(x, None, None)


@pytest.mark.parametrize(
    "numbers",
    [
        np.sort(RNG.choice(1000, 180, replace=False)),
        np.sort(RNG.choice(10**5, 180, replace=False))[::-1],
        RNG.choice(300, 180, replace=False),
    ],
)
def test_row_numbers_are_refused_by_name(numbers):
    for use in USES:
        with pytest.raises(ValueError, match=r"only count rows.*\['row'\]"):
            use(TABLE.assign(row=numbers))
    for use in USES[:-1]:
        with pytest.raises(ValueError, match=r"only count rows.*\['id'\]"):
            use(TABLE.assign(id=numbers[SUBJECTS] if numbers[0] > 300 else 1001 + 7 * SUBJECTS))


def test_a_few_unordered_ids_with_gaps_are_refused():
    ids = np.random.default_rng(1).choice(50, 30, replace=False)[SUBJECTS[:90]]
    with pytest.raises(ValueError, match=r"only count rows.*\['id'\]"):
        compare_groups(TABLE[:90].assign(id=ids), SUBJECTS[:90] % 2, SUBJECTS[:90])


def test_a_row_in_the_wrong_arm_is_refused_by_its_subject():
    x, arms = TABLE.add(3 * ARMS, axis=0), np.where(np.arange(180) == 16, 1, ARMS)
    for options in ({}, {"within": False}, {"strata": SUBJECTS % 2}):
        with pytest.raises(ValueError, match="Subject 'S5' has rows in several arms"):
            compare_groups(x, arms, [f"S{i}" for i in SUBJECTS], **options)
    assert np.isnan(sj.permanova(KEY, x, arms, num_labels=2, groups=SUBJECTS, num_groups=60).pvalue)
    crossed = np.where(SUBJECTS < 20, np.arange(180) % 3 == 0, ARMS)
    with pytest.warns(UserWarning, match="only 20 of the 60"):
        found = compare_groups(TABLE.add(3 * crossed, axis=0), crossed, SUBJECTS, within=True)
    assert (found.permuted, found.pvalue) == ("within subjects", pytest.approx(0.001))


def notebooks_table(path, **fields):
    """What the notebook's last cell passes to the matcher, with its form filled in."""
    notebook = Path(__file__).parents[2] / "experiments/notebooks/learn_a_metric.ipynb"
    lines = json.loads(notebook.read_text(encoding="utf-8"))["cells"][-1]["source"]
    for name, value in {"csv_path": str(path), **fields}.items():
        lines = [f"{name} = {value!r}\n" if x.startswith(f"{name} =") else x for x in lines]

    class Checker(SubjectMatcher):
        def fit(self, X, groups):
            raise StopIteration(self._read_training(X, None, groups)[0])

    with pytest.raises(StopIteration) as stop:
        exec("".join(lines), {"np": np, "pd": pd, "plt": plt, "seed": 0, "SubjectMatcher": Checker})
    return stop.value.value


def test_the_notebook_reads_a_spreadsheets_file_or_names_the_cause(tmp_path):
    table, path = (
        TABLE.round(3).assign(subject=[f"S{i}" for i in SUBJECTS], site="Oslo"),
        tmp_path / "t.csv",
    )
    clean, european = table.to_csv(index=False), table.to_csv(index=False, sep=";", decimal=",")
    path.write_text(clean, encoding="utf-8")
    expected = notebooks_table(path)
    assert expected.shape == (90, 4)
    for text, fields in [
        (clean.replace(",", ";"), {}),
        ("\ufeff" + clean.replace("\n", ",,\r\n") + ",,,,,,,\r\n" * 3, {}),
        ("My study\n" + clean, {"title_rows": 1}),
        (european, {"decimal": ","}),
    ]:
        path.write_text(text, encoding="utf-8", newline="")
        np.testing.assert_allclose(notebooks_table(path, **fields), expected)
    for text, cause in [
        ("My study\n" + clean, "title_rows"),
        ("My study,,,,,\n" + clean, "title_rows"),
        (clean.replace("subject", "Subject"), "no columns.*'Subject'"),
        (european, "decimal="),
        (
            table.assign(c=table.c.mask(table.index % 3 == 0, "#DIV/0!")).to_csv(index=False),
            "'#DIV/0!' at row \\d+, column 'c'",
        ),
        (table.to_csv(), "only count rows.*Unnamed: 0"),
    ]:
        path.write_text(text, encoding="utf-8")
        with pytest.raises(ValueError, match=cause):
            notebooks_table(path)
