import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from limits_lm.text.batches import Batches
from limits_lm.text.corpus import Split


def split_of(lengths):
    """Every word is distinct, so a target names its place in the text."""
    ends = np.cumsum(np.array(lengths) + 1)
    ids = np.arange(10, 10 + ends[-1])
    ids[ends - 1] = 0
    return Split(ids, ends)


@given(
    st.lists(st.integers(1, 30), min_size=1, max_size=25),
    st.integers(1, 9),
    st.integers(1, 5),
    st.integers(1, 4),
    st.booleans(),
    st.integers(0, 2),
)
def test_each_token_is_a_target_once_an_epoch_on_any_number_of_hosts(lengths, streams, unroll, hosts, shuffle, epoch):
    split, each = split_of(lengths), -(-streams // hosts)
    readers = [
        Batches(split, streams, unroll, shuffle, 7, range(host * each, (host + 1) * each)) for host in range(hosts)
    ]
    steps = range(epoch * readers[0].steps_an_epoch, (epoch + 1) * readers[0].steps_an_epoch)
    inputs, targets, mask = np.concatenate(
        [np.concatenate([reader[step] for reader in readers], axis=2) for step in steps], axis=1
    ).swapaxes(1, 2)
    inputs, targets = inputs[mask == 1], targets[mask == 1]

    previous = np.roll(split.ids, 1)
    assert sorted(zip(inputs, targets, strict=True)) == sorted(
        zip(np.where(previous == 0, 1, previous), split.ids, strict=True)
    )
    assert (inputs[1:] == np.where(targets == 0, 1, targets)[:-1]).all(), "streams are unbroken text"
    assert shuffle or (targets == split.ids).all()
    assert [readers[0].tokens_before(step) for step in (steps.start, steps.stop)] == [
        epoch * len(targets),
        (epoch + 1) * len(targets),
    ]


def test_each_epoch_has_its_own_order_and_any_step_can_be_sought():
    split = split_of(range(1, 40))
    batches = Batches(split, 2, 3, True, 0)
    seen = [batches[step].targets for step in range(batches.steps_an_epoch + 1)]
    assert not np.array_equal(seen[0], seen[-1])
    assert np.array_equal(Batches(split, 2, 3, True, 0)[70].targets, seen[70])


@pytest.mark.parametrize("sentences", [1, 127, 128, 129, 40_000])
def test_an_epochs_order_is_the_seeded_permutation_that_stored_runs_expect(sentences):
    texts = [[3 + number % 50] * (number % 3) + [0] for number in range(sentences)]
    split = Split(np.concatenate(texts).astype(np.int32), np.cumsum([len(text) for text in texts]))
    order = np.random.default_rng([7, 1]).permutation(sentences)
    batch = Batches(split, streams=1, unroll=len(split.ids), shuffle=True, seed=7)[1]
    assert batch.targets.ravel().tolist() == [id for number in order for id in texts[number]]
