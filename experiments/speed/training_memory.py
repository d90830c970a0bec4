"""Peak memory at 793,471 words, over starting, saving, resuming and saving again."""

import shutil

import limits_lm
from experiments import harness

CASES = ("lstm-2048-512", 1), ("lstm-2048-512", 4), ("lstm-2048-512-cnn", 1)

if __name__ == "__main__":
    arguments, rows = harness.options(__doc__, versions=True).parse_args(), []
    with harness.scratch() as scratch:
        data, run = harness.wide_corpus(arguments.data / "train.txt", scratch / "data"), scratch / "run"
        for preset, devices in CASES:
            for jax, python in harness.jax_versions(arguments.also_python).items():
                flags = "train", "--data", data, "--out", run, "--preset", preset
                peak = max(
                    harness.command(*flags, "--steps", steps, python=python, JAX_NUM_CPU_DEVICES=str(devices)).peak_gb
                    for steps in (7, 9)
                )
                row = {"preset": f"`{preset}`", "CPU devices": devices, "JAX": jax}
                rows.append(
                    row | {"weights and accumulators, GB": limits_lm.info(preset)["state_gb"], "peak, GB": peak}
                )
                shutil.rmtree(run)
    harness.record(arguments.results, "training-memory", rows)
