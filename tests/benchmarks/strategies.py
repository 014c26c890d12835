"""The comparison of training strategies in Mars et al., at a reduced size."""

import kinems
from tests.benchmarks import stills

SETTINGS = {"recipe": "paper", "size": 48, "batch": 8, "overwrite": True}
STEPS = 500


def compare(networks=("unet", "gunet-paper")):
    doradus = stills.observe(*stills.CASES["30 Doradus, MeerKAT, 8 h"])

    def row(network, strategy, training):
        try:
            result = kinems.image(
                doradus.path, weights=training.files[0], passes=1, overwrite=True, **doradus.grid
            )
        except kinems.FitError as error:
            result = error.result
        return {
            "Network": network,
            "Strategy": strategy,
            "Test skies": "{snr_db:.1f} / {log_snr_db:.1f}".format(**training.summary["true_coverage"]),
            "30 Doradus": "{:.1f} / {:.1f}".format(*doradus.scores(result.model.to_numpy()[0, 0, 0])),
        }

    def transfer(base, **coverage):
        return kinems.train(
            weights=f"{base}.safetensors", strategy="true", steps=STEPS // 10, **coverage, **SETTINGS
        )

    for network in networks:
        for strategy in ("true", "single", "distribution"):
            options = {"network": network, "strategy": strategy, "output": f"{strategy}.safetensors"}
            yield row(network, strategy, kinems.train(array="gauss", steps=STEPS, **options, **SETTINGS))
        for base in ("single", "distribution"):
            yield row(network, f"{base}, then true", transfer(base, array="gauss"))
        yield row(
            network, "single, then MeerKAT", transfer("single", like=doradus.path, cell=doradus.grid["cell"])
        )
