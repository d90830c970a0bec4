"""The models as the papers write them: float64 NumPy, one word at a time, all 50 slots. Shares no code with them."""

import heapq
import itertools

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def log_softmax(x):
    return x - np.logaddexp.reduce(x)


def under(weights, prefix):
    return {
        name.removeprefix(prefix): np.asarray(value, np.float64)
        for name, value in weights.items()
        if name.startswith(prefix)
    }


def spelling(word):
    return [2, *{"<S>": [0], "</S>": [1]}.get(word, word.encode()[:48]), 3]


def char_cnn(w, word):
    symbols = w["symbols"][(spelling(word) + [4] * 50)[:50]]
    kernels = [w[f"filters_{i}"] for i in range(sum(name.startswith("filters_") for name in w))]
    x = np.concatenate(
        [np.max([np.tensordot(symbols[at : at + len(k)], k, 2) for at in range(51 - len(k))], axis=0) for k in kernels]
    )
    x = np.maximum(x + w["filter_bias"], 0)
    for i in range(sum(name.endswith("gate/bias") for name in w)):
        h = under(w, f"highways_{i}/")
        t = sigmoid(x @ h["gate/kernel"] + h["gate/bias"] - 2)
        x = t * np.maximum(x @ h["transform/kernel"] + h["transform/bias"], 0) + (1 - t) * x
    return x @ w["projection/kernel"] + w["projection/bias"]


def lstm(w, x, state, cell_clip=0, projection_clip=0, extra=0):
    c, h = np.split(state, [len(w["bias"]) // 4])
    peep = w.get("peepholes", np.zeros(3))
    i, j, f, o = np.split(x @ w["input"] + h @ w["recurrent"] + w["bias"] + extra, 4)
    c = sigmoid(f + 1 + peep[1] * c) * c + sigmoid(i + peep[0] * c) * np.tanh(j)
    c = np.clip(c, -cell_clip, cell_clip) if cell_clip else c
    h = sigmoid(o + peep[2] * c) * np.tanh(c)
    if "projection" in w:
        h = h @ w["projection"]
        h = np.clip(h, -projection_clip, projection_clip) if projection_clip else h
    return h, np.concatenate([c, h])


def layer(config, w, x, state):
    """The output, this layer's new state, and what is left of `state` for the layers above."""
    if config.kind == "lstm":
        own, rest = np.split(state, [config.cells + len(w["recurrent"])])
        return *lstm(w, x, own, config.cell_clip, config.projection_clip), rest
    own, rest = np.split(state, [len(w["input/kernel"]) - len(x) if config.kind == "window" else config.cells])
    if config.kind == "window":
        window = np.concatenate([own, x])
        h, own = np.tanh(window @ w["input/kernel"] + w["input/bias"]), window[len(x) :]
    elif config.kind == "rnn":
        h = own = sigmoid(x @ w["input/kernel"] + w["input/bias"] + own @ w["recurrent"])
    else:
        (xr, xz, xn), (hr, hz, hn) = (
            np.split(x @ w["input/kernel"] + w["input/bias"], 3),
            np.split(own @ w["recurrent"], 3),
        )
        z = sigmoid(xz + hz)
        h = own = (1 - z) * np.tanh(xn + sigmoid(xr + hr) * hn) + z * own
    return h @ w["projection"] if "projection" in w else h, own, rest


def core(config, weights, x, state):
    states = []
    for depth in range(config.layers):
        x, own, state = layer(config, under(weights, f"core/layers_{depth}/"), x, state)
        states.append(own)
    return x, np.concatenate(states)


def huffman_paths(counts):
    """Each word's (node, turn) pairs. Among equal masses, words come before nodes and lower numbers first."""
    heap = [(count + 1, word, [word]) for word, count in enumerate(counts)]
    heapq.heapify(heap)
    paths = [[] for _ in counts]
    for node in range(len(counts) - 1):
        left, right = heapq.heappop(heap), heapq.heappop(heap)
        for turn, side in ((1, left), (-1, right)):
            for word in side[2]:
                paths[word].append((node, turn))
        heapq.heappush(heap, (left[0] + right[0], len(counts) + node, left[2] + right[2]))
    return paths


def output_vectors(w, words):
    if "cnn/symbols" not in w:
        return w["vectors"]
    spelled = np.array([char_cnn(under(w, "cnn/"), word) for word in words])
    if "vectors" in w:
        return w["vectors"] + 0.2 * spelled
    return spelled + w["correction"] @ w["lift"] if "lift" in w else spelled


def head(config, weights, vocabulary):
    """A function from a hidden state to every word's score, before normalising."""
    w = under(weights, "head/")

    def hierarchical(h):
        turns = huffman_paths(vocabulary.counts)
        return np.array(
            [sum(np.log(sigmoid(t * (w["nodes"][n] @ h + w["node_bias"][n]))) for n, t in path) for path in turns]
        )

    def adaptive(h):
        def cluster(c):
            return log_softmax(c["vectors"] @ (h @ c["narrow"] if "narrow" in c else h) + c["bias"])

        top, direct = cluster(under(w, "top/")), config.cutoffs[0]
        return np.concatenate(
            [top[:direct], *(share + cluster(under(w, f"tails_{i}/")) for i, share in enumerate(top[direct:]))]
        )

    def spelled(h, word):
        state, total, symbols = np.zeros(2 * config.speller_cells), 0, spelling(word)
        for symbol, following in itertools.pairwise(symbols):
            out, state = lstm(speller, h, state, extra=w["symbol_gates"][symbol])
            total += log_softmax(out @ w["readout/kernel"] + w["readout/bias"])[following]
        return total

    if config.kind == "char-lstm":
        speller = under(w, "lstm/")
        return lambda h: np.array([spelled(h, word) for word in vocabulary.words])
    if config.kind in ("hierarchical", "adaptive"):
        return hierarchical if config.kind == "hierarchical" else adaptive
    vectors = output_vectors(w, vocabulary.words)
    return lambda h: vectors @ h + w["bias"]


def word_vector(config, weights, vocabulary, word):
    if config.encoder.kind == "char-cnn":
        return char_cnn(under(weights, "encoder/"), word)
    table = weights["encoder/vectors"] if "encoder/vectors" in weights else weights["head/vectors"]
    spelled = 0.2 * char_cnn(under(weights, "encoder/cnn/"), word) if config.encoder.kind == "tied+char-cnn" else 0
    return np.asarray(table, np.float64)[vocabulary.index.get(word, 2)] + spelled


def start_state(weights):
    """Every layer's state, end to end. An LSTM's cell comes before its output."""
    return np.concatenate([values for _, values in sorted(under(weights, "start_state/").items())])


def token_logprobs(config, weights, vocabulary, sentences, carry_state=False, normalize=True):
    scores, result = head(config.head, weights, vocabulary), []
    state = start = start_state(weights)
    for words in map(str.split, sentences):
        state = state if carry_state else start
        for word, target in zip(["<S>", *words], [*words, "</S>"], strict=True):
            hidden, state = core(config.core, weights, word_vector(config, weights, vocabulary, word), state)
            result.append(
                (log_softmax(scores(hidden)) if normalize else scores(hidden))[vocabulary.index.get(target, 2)]
            )
    return np.array(result)
