"""Choosing the imaging method."""

from kinems.core.errors import InputError
from kinems.core.imager import Imager, Job, Observation
from kinems.imagers.dirty import Dirty
from kinems.options import ImageOptions, flag_name
from kinems.pipeline.runtime import configure_jax


def choose_imager(observation: Observation, options: ImageOptions, job: Job) -> Imager:
    if options.method == "dirty":
        if unused := options.given("kine"):
            raise InputError(
                f"--method dirty would ignore {', '.join(map(flag_name, unused))}", "Leave that out"
            )
        return Dirty(options, job)
    job.choices.record(
        "method", "kine", "it is the method that deconvolves" if options.method == "auto" else None
    )
    configure_jax(options.threads)
    from kinems.imagers.kine import Kine  # JAX is slow to import

    return Kine(options, job)
