from pathlib import Path

import numpy as np
import pytest

from kinems.options import ResourceOptions
from kinems.runtime.libraries import configure_jax, running
from kinems.solvers.kine.model import compiling


def test_a_later_run_traces_only_what_has_changed(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    traced = []

    def power(exponent, tree):
        traced.append(exponent)
        return {name: values**exponent for name, values in tree.items()}

    def is_traced(exponent=2, name="a", length=3):
        traced.clear()
        values = np.arange(length, dtype=np.float32)
        found = compiling.Program(power, 1)(exponent, {name: values})
        assert np.array(found[name]) == pytest.approx(values**exponent)
        return bool(traced)

    with running(ResourceOptions()):
        configure_jax()
        assert is_traced() and not is_traced()
        assert is_traced(exponent=3) and is_traced(name="b") and is_traced(length=4)
        for path in Path("kinems").glob("*.trace"):
            path.write_bytes(path.read_bytes()[:-9])
        assert is_traced() and not is_traced()
        monkeypatch.setattr(compiling, "SOURCE", "of another release")
        assert is_traced()
