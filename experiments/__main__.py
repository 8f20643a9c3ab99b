"""The command line: `python -m experiments --help`."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

try:
    import jax
    import matplotlib
    import typer
except ModuleNotFoundError as error:
    raise SystemExit(f'The experiments need {error.name}: run pip install ".[full]"') from error

import ssml_jax as sj
from experiments import benchmarks, checks, embeddings, phases, tutorial
from experiments.benchmarks import accelerator, deviceless
from experiments.benchmarks.replicates import SWEEPS
from experiments.chen_yang import choices
from experiments.real import curves, strangers, verification
from experiments.report import InputError, Run
from experiments.wang import (
    concepts,
    figure1,
    figure2,
    figure3,
    figure4,
    hostile,
    levels,
    losses,
    table3,
    table4,
    table5,
)

app = typer.Typer(
    help="Reproduce and check the two papers.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="The random seed.")]
Replicates = Annotated[
    int | None, typer.Option(min=2, help="Replicates at each point. Each experiment has a default.")
]
Out = Annotated[Path, typer.Option(file_okay=False, help="The folder for tables and pictures.")]
DataDir = Annotated[Path, typer.Option(help="The folder of data sets: see docs/experiments.md.")]
ImageDirs = Annotated[
    list[Path] | None,
    typer.Option(help="A folder of the four IDX files; repeatable. By default, fetch both sets."),
]
RESULTS = Path("results")


def add(name: str, experiment: Callable[[Run], object]) -> None:
    """Add a command that takes the three common options."""

    @app.command(name, help=experiment.__doc__)
    def command(seed: Seed = 0, replicates: Replicates = None, out: Out = RESULTS) -> None:
        experiment(Run(seed, replicates, out))


def paper(run: Run) -> None:
    """Every table and figure of Wang's paper that needs no download."""
    for module in (table3, figure2, table4, figure3, figure1, figure4):
        module.main(run)


add("paper", paper)
add("table3", table3.main)
add("figure2", figure2.main)
add("table4", table4.main)
add("figure3", figure3.main)
add("figure1", figure1.main)
add("phases", phases.main)
add("losses", losses.main)
add("levels", levels.main)
add("hostile", hostile.main)
add("strangers", strangers.main)
add("concepts", concepts.main)
add("choices", choices.main)
app.command("tutorial")(tutorial.main)


@app.command("theory", help=checks.main.__doc__)
def theory_command(
    seed: Seed = 0,
    replicates: Replicates = None,
    out: Out = RESULTS,
    check: Annotated[
        list[str] | None, typer.Option(help=f"Only these; repeatable: {', '.join(checks.CHECKS)}.")
    ] = None,
    data_dir: Annotated[Path | None, typer.Option(help="Also check the real curves here.")] = None,
) -> None:
    if checks.main(Run(seed, replicates, out), check or (), data_dir).contradicts.any():
        raise typer.Exit(1)


@app.command("curves", help=curves.main.__doc__)
def curves_command(
    data_dir: DataDir, seed: Seed = 0, replicates: Replicates = None, out: Out = RESULTS
) -> None:
    curves.main(Run(seed, replicates, out), data_dir)


@app.command("real", help=verification.main.__doc__)
def real_command(
    data_dir: DataDir, seed: Seed = 0, replicates: Replicates = None, out: Out = RESULTS
) -> None:
    verification.main(Run(seed, replicates, out), data_dir)


@app.command("benchmark", help=benchmarks.main.__doc__)
def benchmark_command(
    out: Out = RESULTS,
    only: Annotated[
        list[str] | None,
        typer.Option(help=f"Only these; repeatable: {', '.join(benchmarks.NAMES)}."),
    ] = None,
    on_accelerator: Annotated[
        bool, typer.Option("--accelerator", help=accelerator.main.__doc__)
    ] = False,
    replicates: Replicates = None,
    against: Annotated[
        Path | None,
        typer.Option(help="A checkout of another version, to time its first calls beside ours."),
    ] = None,
) -> None:
    if not on_accelerator:
        benchmarks.main(Run(out=out), only or (), against)
        return
    # PyTorch needs room too. One reserved block suits a large batch better than memory that grows.
    os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.6")
    jax.config.update("jax_enable_compilation_cache", False)
    if not accelerator.main(Run(0, replicates, out)).right.all():
        raise typer.Exit(1)


@app.command("compile", help=deviceless.main.__doc__)
def compile_command(
    out: Out = RESULTS,
    card: Annotated[str, typer.Option(help=f"One of {', '.join(deviceless.CARDS)}.")] = "t4",
    only: Annotated[
        list[str] | None,
        typer.Option(help=f"Only these; repeatable: {', '.join(SWEEPS)}."),
    ] = None,
) -> None:
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_compilation_cache", False)
    deviceless.main(Run(out=out), card, only or ())


@app.command("figure4", help=figure4.main.__doc__)
def figure4_command(
    seed: Seed = 0,
    replicates: Replicates = None,
    out: Out = RESULTS,
    data_dir: Annotated[
        Path | None, typer.Option(help="A folder of IDX files. By default, scikit-learn's digits.")
    ] = None,
) -> None:
    figure4.main(Run(seed, replicates, out), data_dir)


@app.command("table5", help=table5.main.__doc__)
def table5_command(
    seed: Seed = 0, replicates: Replicates = None, out: Out = RESULTS, data_dir: ImageDirs = None
) -> None:
    table5.main(Run(seed, replicates, out), data_dir or ())


@app.command("embeddings", help=embeddings.main.__doc__)
def embeddings_command(
    seed: Seed = 0, replicates: Replicates = None, out: Out = RESULTS, data_dir: ImageDirs = None
) -> None:
    embeddings.main(Run(seed, replicates, out), data_dir or ())


def configure_jax() -> None:
    """Keep compiled programs in the user's own cache, and make `@` exact on accelerators too."""
    jax.config.update("jax_default_matmul_precision", "highest")
    sj.cache_compilations()


if __name__ == "__main__":
    matplotlib.use("agg")
    configure_jax()
    try:
        app()
    except (InputError, OSError) as error:
        sys.exit(f"Error: {error}")
