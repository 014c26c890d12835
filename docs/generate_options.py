"""Prints the options page: `python docs/generate_options.py > docs/options.md`."""

from dataclasses import fields
from itertools import groupby

from kinems.commands import COMMANDS
from kinems.options.fields import flag_name, value_hint

print("""# Options

Every command is also a Python function with the same options: `--data-column` is `data_column=`.
Angles, durations, frequencies and baselines carry a unit, as in `75uas`, `60s`, `15GHz` and `100Mlambda`.
Every command takes `-q` to print only warnings and errors. `generate_options.py` writes this page.""")
for command in COMMANDS.values():
    argument = "".join(f" {name.upper()}{'...' * (name == 'vis')}" for name in command.arguments)
    print(f"\n## `kinems {command.name}{argument}`\n\n{command.help}")
    for group, specs in groupby(fields(command.options), lambda spec: spec.metadata["group"]):
        print(f"\n| {group} | Value | Default | Meaning |\n|---|---|---|---|")
        for spec in specs:
            flags = ", ".join(f"`{flag}`" for flag in (spec.metadata["short"], flag_name(spec.name)) if flag)
            default = "" if spec.default is None or spec.default is False else spec.default
            print(
                f"| {flags} | {value_hint(spec).replace('|', ', ')} | {default} | {spec.metadata['help']} |"
            )
