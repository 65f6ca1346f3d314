"""What a weight format loses: the KL divergence of its logits from unrounded ones, on text.txt.

Both programs take the first BATCH tokens at once and the rest one by one, as they do to generate.
"""

from pathlib import Path

import numpy as np
from harness.programs import run
from llama_peer.peer import Peer

from models import llama
from models.testing.checkpoint import Array, read_checkpoint
from models.testing.library import Library

BATCH = 64


def _log_softmax(logits: Array) -> Array:
    shifted = logits.astype(np.float64) - logits.max(axis=-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))


class Loss:
    def __init__(self, library: Path, peer: Peer, checkpoint: Path, threads: int) -> None:
        self._library, self._peer = Library(library), peer
        self._checkpoint, self._threads = checkpoint, threads
        with self._library.tokenizer(checkpoint) as tokenizer:
            self._tokens = tokenizer.encode(Path(__file__).with_name("text.txt").read_text())
        # The models' NumPy oracle, which shares no code with either program.
        logits = llama.forward(*read_checkpoint(checkpoint), self._tokens)
        self._reference = _log_softmax(logits[BATCH - 1 :])

    def of_kforge(self, format: str) -> float:
        tokens, quantize = self._tokens, {} if format == "bf16" else {"quantize": format}
        steps = [tokens[:BATCH], *([token] for token in tokens[BATCH:])]
        with self._library.model(self._checkpoint, len(tokens), self._threads, **quantize) as model:
            return self._divergence(np.array([model.step(step) for step in steps]))

    def of_peer(self, format: str, flash: bool) -> float:
        weights = self._peer.weights(self._checkpoint, format)
        argv = [self._peer.program("logits"), weights, self._threads, int(flash), BATCH]
        output = run([*argv, *self._tokens]).stdout
        return self._divergence(np.frombuffer(output, np.float32).reshape(self._reference.shape))

    def _divergence(self, logits: Array) -> float:
        """The mean over the positions, in nats."""
        terms = np.exp(self._reference) * (self._reference - _log_softmax(logits))
        return float(terms.sum(axis=-1).mean())
