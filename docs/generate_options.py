"""Prints the options page: `python docs/generate_options.py > docs/options.md`."""

from collections import defaultdict
from dataclasses import fields

from kinems.commands import COMMANDS
from kinems.options.fields import flag_name, value_hint

SHARED = ("Selection", "Resources")  # groups that several commands have


def rows_by_group(command):
    groups = defaultdict(list)
    for spec in fields(command.options):
        flags = ", ".join(f"`{flag}`" for flag in (spec.metadata["short"], flag_name(spec.name)) if flag)
        default = "" if spec.default is None or spec.default is False else spec.default
        cells = flags, value_hint(spec).replace("|", ", "), str(default), spec.metadata["help"]
        groups[spec.metadata["group"]].append(f"| {' | '.join(cells)} |")
    return groups


def table(groups):
    """One head, and a row that names each group if there are several."""
    rows = ["| Option | Value | Default | Meaning |", "|---|---|---|---|"]
    for name in sorted(groups, key=lambda name: name != "General"):
        rows += [f"| **{name}** | | | |"] * (len(groups) > 1) + groups[name]
    return "\n".join(rows)


print("""# Options

This page lists every command and its options. `kinems COMMAND --help` prints the same. Each command is also a
Python function, in which `--data-column` is written `data_column=`.

Angles, durations, frequencies and baselines carry a unit, as in `75uas`, `60s`, `15GHz` and `100Mlambda`.
Put `=` before a value that begins with a minus sign. Every command takes `-q`, to print only warnings and
errors. [Getting started](guide.md#words-that-this-manual-uses) defines words such as *hand*, *epoch* and
*plane*. `generate_options.py` writes this page.""")
shared = {name: rows_by_group(COMMANDS["image"])[name] for name in SHARED}
for command in COMMANDS.values():
    argument = "".join(f" {name.upper()}{'...' * (name == 'vis')}" for name in command.arguments)
    groups = rows_by_group(command)
    links = [f"[{name.lower()}](#{name.lower()})" for name in SHARED if name in groups]
    also = f" It also takes the options for {' and '.join(links)}." * bool(links)
    for name in SHARED:
        groups[name] = [row for row in groups[name] if row not in shared[name]]
    own = {name: rows for name, rows in groups.items() if rows}
    print(f"\n## `kinems {command.name}{argument}`\n\n{command.help}{also}\n\n{table(own)}")
for name, rows in shared.items():
    print(f"\n## {name}\n\n{table({name: rows})}")
