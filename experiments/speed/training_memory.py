"""Peak memory at 793,471 words, over starting, saving, resuming and saving again."""

import shutil

import limits_lm
from experiments import harness

if __name__ == "__main__":
    arguments, rows = harness.options(__doc__, versions=True).parse_args(), []
    with harness.scratch() as scratch:
        data, run = harness.wide_corpus(arguments.data / "train.txt", scratch / "data"), scratch / "run"
        for preset in ("lstm-2048-512", "lstm-2048-512-cnn"):
            for jax, python in harness.jax_versions(arguments.also_python).items():
                flags = "train", "--data", data, "--out", run, "--preset", preset
                peak = max(harness.command(*flags, "--steps", steps, python=python).peak_gb for steps in (7, 9))
                state = limits_lm.info(preset)["state_gb"]
                rows.append(
                    {"preset": f"`{preset}`", "JAX": jax, "weights and accumulators, GB": state, "peak, GB": peak}
                )
                shutil.rmtree(run)
    harness.record(arguments.results, "training-memory", rows)
