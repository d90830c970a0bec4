"""Breaks the numerical core on purpose, one line at a time, and checks that the test named for it fails.

    python -m tests.breaks [PART OF A NAME]

It takes some minutes, so the test suite only checks that this list still fits the code.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[1]


class Break(NamedTuple):
    name: str
    file: str
    right: str
    wrong: str
    test: str

    def test_file(self):
        (path,) = (path for path in ROOT.glob("tests/**/test_*.py") if f"def {self.test}(" in path.read_text("utf-8"))
        return path.relative_to(ROOT)


# For each file: what is broken, the right code, the wrong code, and the test that must fail.
_BREAKS = {
    "nn/heads/objectives.py": [
        ("drop the importance correction", "return -log_expected_counts", "return 0 * log_expected_counts",
         "test_importance_sampling_subtracts_the_log_expected_counts"),
        ("average NCE's noise terms", "softplus(noise_NxK).sum(axis=1)", "softplus(noise_NxK).mean(axis=1)",
         "test_nce_adds_a_logistic_loss_for_every_noise_word"),
        ("correct negative sampling", "float:\n        return 0.0", "float:\n        return -log_expected_counts",
         "test_negative_sampling_has_no_correction"),
        ("score odds as logits", "return sampler.log_expected", "return 0 * sampler.log_expected",
         "test_negative_sampling_adds_the_noise_back_when_it_scores"),
        ("keep accidental hits", "noise.ids, EXCLUDED, 0)", "noise.ids, 0, 0)",
         "test_an_accidental_hit_in_the_noise_counts_for_nothing"),
        ("leave the penalty unsquared", "log_sum_exp(noise_NxK)) ** 2", "log_sum_exp(noise_NxK))",
         "test_the_self_normalisation_penalty_is_the_squared_log_normaliser"),
    ],
    "training/guessing.py": [
        ("guess from the wrong side", "else (ids[-offset:], ids[:offset])", "else (ids[:offset], ids[-offset:])",
         "test_contexts_are_counted_at_their_offset_among_the_commonest_words"),
        ("guess a rare word by its contexts", "(1 - trust[:, None]) * rest", "trust[:, None] * rest",
         "test_a_rare_word_follows_its_ending_and_a_common_one_its_own_contexts"),
        ("guess nothing", "length * rotation.T", "0 * rotation.T", "test_a_short_run_gains_by_the_guess"),
    ],
    "nn/heads/softmax.py": [
        ("count a share's padding as words", "if not is_word.all():", "if False:",
         "test_devices_that_hold_padding_rows_give_the_same_scores"),
    ],
    "nn/heads/noise.py": [
        ("expect noise as if drawn with repeats", "-np.expm1(np.float32(tries) * self", "-(np.float32(tries) * self",
         "test_noise_words_turn_up_as_often_as_their_expected_counts_say"),
    ],
    "nn/heads/vectors.py": [
        ("drop the CNN softmax's correction", "spelled) + self.context", "spelled) + 0 * self.context",
         "test_the_correction_is_added_to_the_cnn_softmaxs_vectors"),
    ],
    "nn/heads/hierarchical.py": [
        ("always turn left", 'softplus(-feed["turns"] * logits)', "softplus(-logits)",
         "test_a_path_in_the_tree_takes_each_turn_with_its_own_sign"),
    ],
    "nn/heads/adaptive.py": [
        ("forget a cluster's probability", "scores.at[tokens].add(", "scores.at[tokens].set(",
         "test_a_rare_word_pays_for_its_cluster_too"),
    ],
    "nn/cores/lstm.py": [
        ("swap two gates", "admit, candidate, forget, emit = jnp", "forget, candidate, admit, emit = jnp",
         "test_the_gates_are_input_candidate_forget_and_output"),
        ("peep at the old cell", "peepholes[2] * cell", "peepholes[2] * old_cell",
         "test_the_output_gates_peephole_reads_the_new_cell"),
        ("skip the cell's clip", "candidate, options.cell_clip)", "candidate, 0)", "test_the_cell_is_clipped"),
        ("skip the projection's clip", "projection), options.projection_clip)", "projection), 0)",
         "test_the_projection_is_clipped"),
        ("drop the forget bias", "forget=1", "forget=0", "test_the_forget_gate_has_a_bias_of_one"),
    ],
    "nn/cores/lstm_unrolled.py": [
        ("ignore resets", "kernels, cleared(state, reset), drive", "kernels, state, drive",
         "test_a_reset_clears_the_state"),
        ("let gradients pass the forget gate", "d_cell *= forget", "pass", "test_core_gradients_with_resets"),
        ("let gradients pass a reset", "recurrent_back)), reset)", "recurrent_back)), None)",
         "test_core_gradients_with_resets"),
    ],
    "nn/cores/base.py": [
        ("apply dropout to the recurrence", "layer(outputs[-1], own_state,",
         "layer(outputs[-1], jax.tree.map(lambda s: dropout(s[None], dropping, 9)[0], own_state),",
         "test_dropout_spares_the_recurrence"),
    ],
    "nn/arithmetic.py": [
        ("leave dropout unscaled", "values * (1 / (1 - rate))", "values",
         "test_dropout_is_unbiased_and_independent_between_sites_and_streams"),
        ("use one mask at every site", "site * steps * width, (site + 1) * steps", "0, steps",
         "test_dropout_is_unbiased_and_independent_between_sites_and_streams"),
        ("count overlapping words twice", "jnp.arange(size) >= block * size", "jnp.arange(size) >= 0",
         "test_blocked_sum_counts_each_word_once"),
    ],
    "nn/encoders/char_cnn.py": [
        ("open the highway's gate", "self.gate(x_WxF) + GATE_OFFSET", "self.gate(x_WxF)",
         "test_the_highways_gate_starts_at_minus_two"),
        ("always carry on the highway", "(1 - gate) * x_WxF", "x_WxF",
         "test_the_highway_carries_what_its_gate_does_not_transform"),
    ],
    "nn/encoders/spellings.py": [
        ("pool by the mean", "responses.max(axis=0)", "responses.mean(axis=0)",
         "test_each_filter_keeps_its_largest_response"),
        ("stop a word before its padding", "lengths >= start + reach", "lengths > start + reach",
         "test_grouped_encoder_equals_the_plain_one_even_past_its_usual_capacity"),
    ],
    "nn/model.py": [
        ("train on padding", "(losses * feed.mask_TxB.ravel())", "losses", "test_padding_adds_no_loss"),
    ],
    "nn/owners.py": [
        ("keep one device's gradient", "self.swap(values, rounded).sum(axis=0)", "self.swap(values, rounded)[0]",
         "test_dense_gradients_are_summed_over_devices"),
    ],
    "inference/neural.py": [
        ("leave the state uncarried in evaluation", "carried if self._carries_state else None", "None",
         "test_evaluation_can_carry_the_state_between_sentences"),
    ],
    "training/step.py": [
        ("leave the state uncarried in training", "shares | blueprint.named_state(CARRY, carry) |", "shares |",
         "test_the_state_is_carried_from_step_to_step"),
        ("scale the gradient", "return total / self.streams,", "return 2 * total / self.streams,",
         "test_the_gradient_is_the_mean_over_streams"),
        ("leave the input table's gradient unscaled", "if table.inputs_only:", "if False:",
         "test_the_input_tables_gradient_is_multiplied_by_the_batch"),
        ("skip the clip", "{name: scale * value for", "{name: value for",
         "test_the_cores_gradient_is_clipped_by_its_norm_over_all_devices"),
        ("clip by one device's share", "jnp.sqrt(self.owners.total(", "jnp.sqrt((",
         "test_the_cores_gradient_is_clipped_by_its_norm_over_all_devices"),
        ("keep only the last batch", "jax.tree.map(jnp.add, sums, terms), carry", "terms, carry",
         "test_accumulated_batches_equal_one_large_batch"),
        ("drop weight decay", "if optimizer.weight_decay:", "if False:",
         "test_weight_decay_takes_its_share_of_a_matrix"),
        ("average every stream's state", "batches.at_boundary_B + 1e-4", "batches.at_boundary_B * 0 + 1.0",
         "test_the_start_state_is_the_mean_state_between_sentences"),
    ],
    "training/sparse.py": [
        ("overwrite a repeated row's gradient", "at[firsts].add(gradients,", "at[firsts].set(gradients,",
         "test_a_rows_gradients_are_summed_before_they_are_squared"),
    ],
    "training/optimizers.py": [
        ("drop Muon's look ahead", "self.owners.whole(ahead,", "self.owners.whole(mean,",
         "test_optimisers_on_shares_equal_optax_on_whole_weights"),
    ],
}  # fmt: skip
BREAKS = [Break(name, file, *rest) for file, breaks in _BREAKS.items() for name, *rest in breaks]


def is_caught(broken, copy):
    source = copy / "limits_lm" / broken.file
    original = source.read_text("utf-8")
    source.write_text(original.replace(broken.right, broken.wrong), "utf-8")
    result = subprocess.run(
        [sys.executable, "-B", "-m", "pytest", "-x", "--tb=line", broken.test_file(), "-k", broken.test],
        cwd=copy,
        capture_output=True,
        text=True,
    )
    source.write_text(original, "utf-8")
    # An error in the broken code would fail any test. Only a wrong value counts.
    return result.returncode == pytest.ExitCode.TESTS_FAILED and "assert" in result.stdout.lower()


if __name__ == "__main__":
    chosen, missed = [broken for broken in BREAKS if "".join(sys.argv[1:]) in broken.name], 0
    with tempfile.TemporaryDirectory() as folder:
        for name in ("limits_lm", "tests"):
            shutil.copytree(ROOT / name, Path(folder, name), ignore=shutil.ignore_patterns("__pycache__"))
        for broken in chosen:
            caught = is_caught(broken, Path(folder))
            missed += not caught
            print("caught" if caught else "MISSED", broken.name, flush=True)
    print(f"{len(chosen) - missed} of {len(chosen)} breaks were caught")
    sys.exit(bool(missed))
