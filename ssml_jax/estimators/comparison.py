"""Compare any number of arms on a table, as `permanova` does for arrays."""

import itertools
import math
import warnings
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
import pandas as pd

from ssml_jax._boundary.checks import check_count
from ssml_jax._boundary.printing import printed_briefly
from ssml_jax.estimators.codes import missing_code
from ssml_jax.estimators.distances import read_distance
from ssml_jax.estimators.ids import aligned, read_subjects
from ssml_jax.estimators.inputs import key_of
from ssml_jax.estimators.units import bucket, in_float64, padded
from ssml_jax.tasks.permanova.analysis import Permanova, permanova
from ssml_jax.tasks.permanova.permutations import holm_adjusted

_MAX_ARMS, _PERMUTATIONS = 100, 999


@printed_briefly
@dataclass(frozen=True)
class GroupComparison:
    """The result of `compare_groups`.

    Attributes:
        pvalue: The permutation p-value, for no difference between any of the arms.
        spread_pvalue: The same for no difference in how far rows are from their arm's centre. It
            is NaN if an arm has only two subjects.
        statistic: The pseudo-F of the labels. It is taken after the covariates, and within the
            strata or subjects in which labels are permuted.
        r2: The share of all the squared distances that the labels explain in that way.
        interval: An approximate interval for that share in the population, as in `Permanova`.
        permuted: "between subjects" or "within subjects": where the labels were permuted.
        num_subjects: How many subjects took part in the permutations.
        pairwise: A DataFrame with a row for each pair of arms, or None if it was not asked for. It
            has `first`, `second`, `statistic`, `r2`, `pvalue` and Holm's `adjusted_pvalue`.
    """

    pvalue: float
    statistic: float
    r2: float
    interval: tuple[float, float]
    permuted: str
    num_subjects: int
    pairwise: pd.DataFrame | None = field(repr=False)
    spread_pvalue: float


def compare_groups(
    X: Any,
    labels: Any,
    subjects: Any = None,
    strata: Any = None,
    covariates: Any = None,
    distance: Any = "euclidean",
    random_state: Any = 0,
    *,
    n_permutations: int | None = None,
    level: float = 0.05,
    pairwise: bool = True,
    within: bool | None = None,
) -> GroupComparison:
    """Test whether the arms of a study differ, by `permanova` in float64.

    If each subject has one label, whole subjects are permuted. If most have several, labels are
    permuted within subjects. Anything between is refused, unless you pass `within=True`. A metric
    that was fitted on the tested rows can erase an effect within subjects, since it learns to
    ignore such changes: fit it on other subjects.

    Args:
        X: (rows, features), or (rows, rows) distances.
        labels: (rows,) each row's arm, as ids of any type. There can be 2 to 100 arms, each with
            two subjects or more.
        subjects: (rows,) each row's subject. By default each row is one.
        strata: (rows,) ids, such as sites or matched pairs. Permutations stay within them.
        covariates: (rows,) or (rows, p) values to allow for first. Text and categories are factors.
        distance: "euclidean"; a fitted `SpectralMetric` or a `Metric`; "precomputed"; "braycurtis"
            or another name of SciPy's `pdist`. The last three take at most 10,000 rows.
        random_state: Draws the permutations.
        n_permutations: How many to draw. The default is 999, and more for a pair of arms if Holm's
            adjustment needs them.
        level: The interval misses with about this chance, and a test that could never reject at
            this level gives a warning.
        pairwise: Whether to test each pair of arms too, on its own rows.
        within: Whether to permute labels within subjects. By default the design has to be plain.

    >>> result = compare_groups(np.arange(12.0)[:, None], list("aaaaaabbbbbb"))
    >>> round(result.r2, 3), result.pvalue < 0.01
    (0.755, True)
    """
    usual = _PERMUTATIONS if n_permutations is None else n_permutations
    check_count("n_permutations", usual)
    if not 0 < level <= 0.5:
        raise ValueError(f"level is {level!r}, but needs a type I error such as 0.05")
    z, precomputed = read_distance(X, distance, subjects)
    _check_indexes(X, [labels, subjects, strata, covariates])
    arms, names = read_subjects(labels, X, len(z), "labels")
    design = _read_design(X, arms, subjects, strata, covariates, within)
    _check_arms(arms, names, design["groups"])
    key = key_of(random_state)

    def test(rows: np.ndarray, arms: np.ndarray, size: int, draws: int, spreads: bool) -> Permanova:
        arguments = {name: padded(x[rows], size) for name, x in design.items()}
        codes = np.unique(arguments["groups"][: len(rows)], return_inverse=True)[1]
        count = size if codes.max() + 1 == len(rows) else bucket(int(codes.max()) + 1)
        part = z if len(rows) == len(z) else z[np.ix_(rows, rows)] if precomputed else z[rows]
        part = np.pad(part, (0, size - len(rows))) if precomputed else padded(part, size)
        arguments |= {"groups": padded(codes, size), "labels": padded(arms[rows], size), "z": part}
        sizes: dict[str, Any] = {"num_labels": int(arms[rows].max()) + 1, "num_groups": count}
        options: Any = {"precomputed": precomputed, "num_permutations": draws, "spreads": spreads}
        arguments["within"] = np.asarray(_in_several_arms(arms[rows], codes).any())
        with in_float64():
            arguments = jax.device_put(arguments | {"where": np.arange(size) < len(rows)})
            return jax.device_get(permanova(key, **arguments, **sizes, **options, level=level))

    whole = test(np.arange(len(z)), arms, bucket(len(z)), usual, True)
    _check_result(whole, len(names), design, level)
    pairs, frame = list(itertools.combinations(range(len(names)), 2)), None
    if pairwise:
        size = bucket(int(np.sort(np.bincount(arms))[-2:].sum()))
        enough = usual if n_permutations else math.ceil(2 * len(pairs) / level)

        def test_pair(pair: tuple[int, int]) -> Permanova:
            own = np.flatnonzero(np.isin(arms, pair)), (arms == pair[1]).astype(int), size
            found = test(*own, usual, False)
            return test(*own, enough, False) if enough > usual and found.pvalue <= level else found

        tests = list(map(test_pair, pairs)) if len(pairs) > 1 else [whole]
        frame = _pairwise([(names[a], names[b]) for a, b in pairs], tests, level)
    return GroupComparison(
        pvalue=float(whole.pvalue),
        statistic=float(whole.statistic),
        r2=float(whole.r2),
        interval=(float(whole.interval[0]), float(whole.interval[1])),
        permuted="within subjects" if whole.within else "between subjects",
        num_subjects=int(whole.num_subjects),
        pairwise=frame,
        spread_pvalue=float(np.asarray(whole.spread_pvalue)),
    )


def _check_arms(arms: np.ndarray, names: pd.Index, subjects: np.ndarray) -> None:
    sizes = pd.Series(subjects).groupby(arms).nunique().to_numpy()
    numeric = pd.Index(list(names), tupleize_cols=False).dtype.kind in "iufmM"
    numeric &= not isinstance(names, pd.CategoricalIndex)
    if numeric and len(names) > 8 and (sizes.min() < 2 or sizes.max() > 4 * sizes.min()):
        raise ValueError(
            f"labels looks continuous: it has {len(names)} different numbers, with "
            f"{sizes.min()} to {sizes.max()} subjects each. Cut it into a few arms, as with "
            "pandas.qcut. If the numbers name arms, pass them as text or categories."
        )
    if not 2 <= len(names) <= _MAX_ARMS:
        raise ValueError(
            f"labels has {len(names)} arm(s), such as {names[0]!r}, but a comparison needs 2 to "
            f"{_MAX_ARMS}"
        )
    if sizes.min() < 2:
        raise ValueError(
            f"The arm {names.tolist()[sizes.argmin()]!r} has one subject, so it has no spread by "
            "which to judge its centre. Leave it out, or merge it with another."
        )


def _check_indexes(table: Any, others: list[Any]) -> None:
    """A DataFrame aligns the other arguments. Without one, their indexes have to agree."""
    indexes = [x.index for x in others if isinstance(x, pd.Series | pd.DataFrame)]
    if not isinstance(table, pd.DataFrame) and any(not x.equals(indexes[0]) for x in indexes):
        raise ValueError(
            "labels, subjects, strata and covariates have different indexes, and X has none to "
            "match them to. Pass X as a DataFrame, or pass arrays in the order of its rows."
        )


def _read_design(
    table: Any, arms: np.ndarray, subjects: Any, strata: Any, covariates: Any, within: bool | None
) -> dict[str, np.ndarray]:
    """The arguments of `permanova` that have a row for each of the table's."""
    rows = len(arms)
    codes, ids = read_subjects(
        np.arange(rows) if subjects is None else subjects, table, rows, "subjects"
    )
    design, mixed = {"groups": codes}, _in_several_arms(arms, codes)
    if within and not mixed.any():
        raise ValueError("within is True, but no subject has rows in two arms")
    if mixed.any() and not (2 * mixed.sum() > len(mixed) if within is None else within):
        raise ValueError(
            f"Subject {ids.tolist()[mixed.argmax()]!r} has rows in several arms, and only "
            f"{mixed.sum()} of the {len(mixed)} subjects do. Correct the labels. Or pass "
            "within=True, to test within those subjects alone."
        )
    if strata is not None:
        design["strata"] = read_subjects(strata, table, rows, "strata")[0]
        counts = pd.DataFrame({"arms": arms, "strata": design["strata"]}).groupby(codes).nunique()
        if counts.arms.max() == 1 < counts.strata.max():
            raise ValueError(
                f"Subject {ids[counts.strata.idxmax()]!r} is in several strata, but whole subjects "
                "are permuted. Pass what changes within a subject as a covariate."
            )
    if covariates is not None:
        design["covariates"] = _read_covariates(covariates, table, rows)
    return design


def _in_several_arms(arms: np.ndarray, subjects: np.ndarray) -> np.ndarray:
    return pd.Series(arms).groupby(subjects).nunique().to_numpy() > 1


def _read_covariates(covariates: Any, table: Any, rows: int) -> np.ndarray:
    if isinstance(covariates, str) or len(frame := pd.DataFrame(covariates)) != rows:
        raise ValueError(f"covariates needs the values themselves, for each of X's {rows} rows")
    if isinstance(covariates, pd.Series | pd.DataFrame) and isinstance(table, pd.DataFrame):
        frame = aligned(frame, table.index, "covariates")
    columns = []
    for name, column in frame.infer_objects().items():
        if column.dtype.kind in "mM":
            column = (column - column.min()).dt.total_seconds()
        if not pd.api.types.is_numeric_dtype(column):
            codes, values = read_subjects(column, None, rows, f"The covariate {name!r}")
            if len(values) > max(rows // 2, 2):
                raise ValueError(
                    f"The covariate {name!r} is a factor of {len(values)} levels for {rows} rows. "
                    "If it holds numbers, convert them with pandas.to_numeric."
                )
            columns.append(codes[:, None] == np.arange(len(values))[1:])
        elif (finite := np.isfinite(numbers := column.to_numpy(float, na_value=np.nan))).all():
            if cell := missing_code(numbers[:, None]):
                raise ValueError(
                    f"The covariate {name!r} has {numbers[cell[0]]:g} at row "
                    f"{column.index[cell[0]]}, which looks like a code for a missing value. Drop "
                    "that row, or fill it in."
                )
            columns.append(numbers - numbers[0])
        else:
            place = column.index[finite.argmin()]
            raise ValueError(f"The covariate {name!r} is missing or infinite at row {place}")
    return np.column_stack([np.zeros(rows), *columns])[:, any(x.size for x in columns) :]


def _check_result(test: Permanova, arms: int, design: dict[str, np.ndarray], level: float) -> None:
    others = " or ".join(x for x in ("covariates", "strata") if x in design) or "subjects"
    if test.freedom == 0:
        raise ValueError(f"The labels are confounded with the {others}, so nothing is left to test")
    if np.isnan(test.pvalue):
        raise ValueError("The test is not defined on this table: look for huge cells in X")
    messages = []
    if test.freedom < arms - 1:
        messages.append(
            f"The labels are partly confounded with the {others}: only {test.freedom} of the "
            f"{arms - 1} independent differences between the arms can be tested."
        )
    if test.within and test.num_subjects < (total := design["groups"].max() + 1):
        messages.append(
            f"Labels were permuted within subjects, but only {test.num_subjects} of the {total} "
            "subjects have several labels. The others add nothing to the p-value."
        )
    if test.smallest_pvalue > level * (1 + 1e-6):
        messages.append(
            f"There are too few distinct permutations for the level {level}: the p-value cannot "
            f"be below about {test.smallest_pvalue:.2g}."
        )
    for message in messages:
        warnings.warn(message, stacklevel=3)


def _pairwise(pairs: list[tuple[Any, Any]], tests: list[Permanova], level: float) -> pd.DataFrame:
    frame = pd.DataFrame(pairs, columns=["first", "second"])
    for name in ("statistic", "r2", "pvalue"):
        frame[name] = [float(getattr(test, name)) for test in tests]
    with in_float64():
        frame["adjusted_pvalue"] = np.array(holm_adjusted(frame.pvalue.to_numpy()))
    least = min(float(test.smallest_pvalue) for test in tests) * len(tests)
    if len(tests) > 1 and frame.pvalue.min() <= level and least > level * (1 + 1e-6):
        warnings.warn(
            f"There are too few distinct permutations for {len(tests)} pairwise tests at the level "
            f"{level}: no adjusted p-value can be below about {min(least, 1):.2g}.",
            stacklevel=3,
        )
    return frame
