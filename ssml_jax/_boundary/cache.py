"""Keep compiled programs from one run of Python to the next."""

import os
from pathlib import Path

import jax
from jax.experimental.compilation_cache import compilation_cache

_MAX_BYTES = 2**27  # JAX lists the folder whenever it adds a program, so a larger one is slow.


def cache_compilations(folder: str | os.PathLike[str] | None = None) -> str:
    """Turn on JAX's persistent cache, so that a restarted notebook or script need not compile.

    It keeps every program, however quickly that compiled, since a sweep has many small ones. Past
    128 MiB, or `jax_compilation_cache_max_size` if you set that, the least recently used are
    dropped. JAX runs what it finds in the folder, so use one that only you can write to.

    Args:
        folder: Where to keep them. The default is `ssml_jax/compilations` in your cache folder,
            which is `$XDG_CACHE_HOME` or `~/.cache`. If JAX already has a folder, as from
            `JAX_COMPILATION_CACHE_DIR`, the default is that one, with the bound that it has.

    Returns:
        The folder's path.

    >>> cache_compilations("compiled").endswith("compiled")
    True
    """
    settings = jax.config.values
    if folder is not None or not settings["jax_compilation_cache_dir"]:
        home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
        path = Path(folder or Path(home, "ssml_jax", "compilations")).expanduser().resolve()
        path.mkdir(parents=True, exist_ok=True)
        _stamp(path)
        jax.config.update("jax_compilation_cache_dir", str(path))
        if settings["jax_compilation_cache_max_size"] < 0:
            jax.config.update("jax_compilation_cache_max_size", _MAX_BYTES)
    jax.config.update("jax_enable_compilation_cache", True)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
    compilation_cache.reset_cache()  # JAX reads these settings only at its first compilation.
    return jax.config.values["jax_compilation_cache_dir"]


def _stamp(folder: Path) -> None:
    """Count a program with no time of last use as the oldest. JAX would add none beside it.

    A cache without a bound leaves such programs, and so does a process that is killed.
    """
    for entry in folder.glob(f"*-{'[0-9a-f]' * 64}-cache"):
        entry.with_name(entry.name.removesuffix("cache") + "atime").touch()
