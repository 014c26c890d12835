"""The comparison of training strategies in Mars et al., at a reduced size."""

import numpy as np

import kinems
from tests.benchmarks import stills

SETTINGS = {"recipe": "paper", "size": 48, "batch": 8, "overwrite": True}
STEPS, SEEDS = 2500, (0, 1, 2)


def compare(networks=("unet", "gunet-paper")):
    doradus = stills.observe(*stills.CASES["30 Doradus, MeerKAT, 8 h"])
    for network in networks:
        yield from rows(network, [dict(scores(network, seed, doradus)) for seed in SEEDS])


def rows(network, runs):
    """The mean over the `runs`, and its standard error."""
    for strategy in runs[0]:
        found = np.array([run[strategy] for run in runs])
        errors = found.std(axis=0, ddof=1) / np.sqrt(len(runs))
        cells = [f"{mean:.1f} ± {error:.1f}" for mean, error in zip(found.mean(axis=0), errors, strict=True)]
        names = "Test skies, SNR", "log-SNR", "30 Doradus, SNR", "log-SNR "
        yield {"Network": network, "Strategy": strategy} | dict(zip(names, cells, strict=True))


def scores(network, seed, doradus):
    """Each strategy's SNR and log-SNR on the test skies, and then on 30 Doradus."""

    def scored(**options):
        training = kinems.train(seed=seed, **options, **SETTINGS)
        try:
            result = kinems.image(
                doradus.path, weights=training.files[0], passes=1, overwrite=True, **doradus.grid
            )
        except kinems.FitError as error:
            result = error.result
        test = training.summary["true_coverage"]
        return test["snr_db"], test["log_snr_db"], *doradus.scores(result.model.to_numpy()[0, 0, 0])

    def transferred(base, **coverage):
        return scored(weights=f"{base}.safetensors", strategy="true", steps=STEPS // 10, **coverage)

    for strategy in ("true", "single", "distribution"):
        options = {"network": network, "strategy": strategy, "output": f"{strategy}.safetensors"}
        yield strategy, scored(array="gauss", steps=STEPS, **options)
    for base in ("single", "distribution"):
        yield f"{base}, then true", transferred(base, array="gauss")
    yield "single, then MeerKAT", transferred("single", like=doradus.path, cell=doradus.grid["cell"])
