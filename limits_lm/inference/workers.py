"""Neural models in forked processes, such as the workers of `multiprocessing` and `datasets.map`.

A fork copies JAX without its threads, so the copy would wait for ever on its first computation. A forked process
therefore starts a fresh helper process, which loads the model, and sends it every call to the scorer.
"""

import functools
import os
import pickle
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from limits_lm.errors import UserError
from limits_lm.inference.scorer import Contexts, Scorer
from limits_lm.text.vocabulary import Encoded, Vocabulary

_forked_with_jax = False


def _note_fork() -> None:
    global _forked_with_jax
    _forked_with_jax = "jax" in sys.modules


if hasattr(os, "register_at_fork"):  # Windows cannot fork
    os.register_at_fork(after_in_child=_note_fork)


def needs_helper() -> bool:
    return _forked_with_jax


class PerProcess:
    """A scorer that is opened again, at its first use, in each process that it is sent to or cannot work in.

    It is not opened while it is unpickled, because a pool whose worker fails at that point waits for ever.
    """

    def __init__(self, scorer: Scorer | None, reopen: Callable[[], Scorer] | None) -> None:
        self._reopen, self._scorers = reopen, {os.getpid(): scorer} if scorer else {}

    def __reduce__(self) -> tuple[Any, ...]:
        return PerProcess, (None if self._reopen else self.get(), self._reopen)

    def get(self) -> Scorer:
        # Inherited scorers stay in the dictionary, since even freeing their arrays would call JAX.
        if (process := os.getpid()) not in self._scorers:
            inherited = next(iter(self._scorers.values()), None)
            if inherited and inherited.survives_fork:
                self._scorers[process] = inherited
            elif self._reopen:
                self._scorers[process] = self._reopen()
            else:
                raise UserError("this model cannot work in a forked process; export it, and use limits_lm.load")
        return self._scorers[process]


class RemoteScorer(Scorer):
    """Stands for the neural scorer in a helper process, which lives as long as this object does."""

    def __init__(self, path: Path, precision: str, vocabulary: Vocabulary) -> None:
        self.vocabulary, self._lock = vocabulary, threading.Lock()
        self._helper = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()", path, precision],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # The first process holds most of a GPU's memory already, so the helper takes only what it needs.
            env={"XLA_PYTHON_CLIENT_PREALLOCATE": "false", **os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        )
        weakref.finalize(self, _stop, self._helper, os.getpid())
        self.facts, self.scores_spellings, self.bidirectional = self._call("opened")

    def _call(self, name: str, *arguments: Any) -> Any:
        assert self._helper.stdin and self._helper.stdout
        with self._lock:
            try:
                pickle.dump((name, arguments), self._helper.stdin)
                self._helper.stdin.flush()
                answer = pickle.load(self._helper.stdout)
            except EOFError, BrokenPipeError:
                status = self._helper.wait()
                raise UserError(f"the process that scores for this worker ended with status {status}") from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def token_logprobs(
        self, text: Encoded, normalize: np.ndarray, carried: dict[Scorer, Any] | None = None
    ) -> np.ndarray:
        if carried is None:
            return self._call("token_logprobs", text, normalize)
        logprobs, carried[self] = self._call("carry", text, normalize, carried.get(self))
        return logprobs

    def token_contexts(self, text: Encoded, wanted: np.ndarray, carry_state: bool, at_once: int) -> list[Contexts]:
        return self._call("token_contexts", text, wanted, carry_state, at_once)

    def backward_logprob(self, text: Encoded) -> float:
        return self._call("backward_logprob", text)

    def begin(self, prefix: Encoded) -> Contexts:
        return self._call("begin", prefix)

    def advance(
        self, contexts: Contexts, parents: np.ndarray, words: np.ndarray, unknown_words: Sequence[str] = ()
    ) -> Contexts:
        return self._call("advance", contexts, parents, words, unknown_words)

    def next_logprobs(self, contexts: Contexts) -> np.ndarray:
        return self._call("next_logprobs", contexts)

    def start(self) -> Contexts:
        return self._call("start")

    def step(self, contexts: Sequence[Contexts], words: Sequence[str]) -> tuple[np.ndarray, list[Contexts]]:
        return self._call("step", contexts, words)

    def describe(self) -> dict[str, Any]:
        return self._call("describe")

    def save(self, folder: Path, half: bool) -> None:
        self._call("save", folder.resolve(), half)

    def word_vectors(self, words: Sequence[str]) -> np.ndarray:
        return self._call("word_vectors", words)

    def layer_states(self, text: Encoded) -> np.ndarray:
        return self._call("layer_states", text)

    @functools.cached_property
    def spells_inputs(self) -> bool:
        return self._call("read", "spells_inputs")

    @functools.cached_property
    def unit_vectors(self) -> np.ndarray:
        return self._call("read", "unit_vectors")

    @functools.cached_property
    def unit_vectors_as_unknown(self) -> np.ndarray:
        return self._call("read", "unit_vectors_as_unknown")


def _stop(helper: subprocess.Popen[bytes], owner: int) -> None:
    if os.getpid() == owner:  # and not a further fork
        with helper:
            helper.terminate()


def serve() -> None:
    """The helper process. It answers calls until its worker has gone."""
    from limits_lm.inference.loading import load

    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # so that nothing printed gets among the answers
    path, precision = sys.argv[1:]
    model = functools.cache(lambda: load(Path(path), precision=precision))  # type: ignore[arg-type]

    def carry(text: Encoded, normalize: np.ndarray, state: Any) -> tuple[np.ndarray, Any]:
        scorer = model().scorer
        carried = {} if state is None else {scorer: state}
        return scorer.token_logprobs(text, normalize, carried), carried.get(scorer)

    own_calls: dict[str, Any] = {
        "opened": lambda: (model().facts, model().scorer.scores_spellings, model().scorer.bidirectional),
        "read": lambda name: getattr(model().scorer, name),
        "carry": carry,
    }
    while True:
        try:
            name, arguments = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        try:
            answer = (own_calls.get(name) or getattr(model().scorer, name))(*arguments)
        except Exception as error:  # raised again in the worker
            answer = error
        pickle.dump(answer, answers)
        answers.flush()
