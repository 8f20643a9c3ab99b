"""The public interface as plain data. Run it on a release to write that release's JSON file."""

import inspect
import json

import typer

import ssml_jax as sj
from experiments.__main__ import app
from ssml_jax import estimators, plot


def parameters(fn):
    return [
        [p.name, p.kind.name, repr(p.default)] for p in inspect.signature(fn).parameters.values()
    ]


def describe():
    """Each public callable's parameters, each property, and each command's flags."""
    found = {}
    for module in (sj, sj.studies, sj.theory, estimators, plot):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if callable(value):
                found[path] = parameters(value)
            for field, member in vars(value).items() if inspect.isclass(value) else ():
                if not field.startswith("_") and inspect.isfunction(member):
                    found[f"{path}.{field}"] = parameters(member)
                elif not field.startswith("_") and isinstance(member, property):
                    found[f"{path}.{field}"] = []
    for name, command in typer.main.get_command(app).commands.items():
        flags = [[p.opts[0], "KEYWORD_ONLY", str(p.default)] for p in command.params]
        found[f"experiments {name}"] = flags
    return found


if __name__ == "__main__":
    lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in describe().items()]
    print("{\n" + ",\n".join(lines) + "\n}")
