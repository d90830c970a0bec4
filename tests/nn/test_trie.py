import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from limits_lm.nn.trie import build_trie, schedule


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=7), min_size=1, max_size=16))
def test_each_prefix_is_computed_once_from_its_own_parent(sequences):
    trie = build_trie(np.concatenate(sequences), np.array([len(sequence) for sequence in sequences]))
    prefixes = [tuple(sequence[: end + 1]) for sequence in sequences for end in range(len(sequence))]
    assert len(trie.symbols) == len(set(prefixes))

    plan, slots, made = schedule(trie, (1, 2, 4), 32), [None] * 32 + [()], []
    while len(made) < len(plan.widths):
        step = range(len(made), len(made) + plan.widths[len(made)])
        made += [(*slots[plan.parent_slots[place]], plan.symbols[place]) for place in step]
        for place in step:
            slots[place % 32] = made[place]
    assert [made[plan.place_of[node]] for node in trie.node_of] == prefixes
