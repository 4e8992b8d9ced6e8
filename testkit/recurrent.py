"""Small recurrent policies, and an episode of one in plain onnxruntime."""

import numpy as np
import onnxruntime

from testkit.models import Net

MEMORY = '(input "h" (memory "next_h"))'
MEMORIES = {"GRU": MEMORY, "LSTM": f'{MEMORY} (input "c" (memory "next_c"))'}


def _save(net, path, scores, **states):
    for name, value in states.items():
        net.Identity(value)
        net.nodes[-1].output[0] = f"next_{name}"
    return net.save(path, scores, *(f"next_{name}" for name in states))


def write_accumulator(path, on_input, on_state, bias, summed, *, state_size=0):
    """The scores are on_input @ x + on_state * h + bias, and then h grows by summed @ x.

    With `state_size`, x ends with a second input, "known".
    """
    net = Net([1, len(summed) - state_size])
    x, h = net.input, net.another_input("h", [1, 1])
    if state_size:
        x = net.Concat(x, net.another_input("known", [1, state_size]), axis=1)
    scores = net.dense(net.Concat(x, h, axis=1), np.column_stack([on_input, on_state]), bias)
    return _save(net, path, scores, h=net.Add(h, net.dense(x, [summed], [0])))


def write_cell(path, kind, inputs, actions, seed, *, hidden=3, argmax=False):
    """One random LSTM or GRU layer, and a linear head."""
    random, net, gates = np.random.default_rng(seed), Net([1, inputs]), {"GRU": 3, "LSTM": 4}[kind] * hidden
    names = ["h", "c"][: 1 + (kind == "LSTM")]
    weights = random.normal(size=(1, gates, inputs)), random.normal(size=(1, gates, hidden))
    _, *states = getattr(net, kind)(
        net.Unsqueeze(net.input, [0]),
        *weights,
        0.3 * random.normal(size=(1, 2 * gates)),
        "",
        *(net.another_input(name, [1, 1, hidden]) for name in names),
        hidden_size=hidden,
        outputs=1 + len(names),
    )
    scores = net.dense(net.Squeeze(states[0], [0]), random.normal(size=(actions, hidden)), np.zeros(actions))
    chosen = net.ArgMax(net.Softmax(scores), axis=1) if argmax else scores
    return _save(net, path, chosen, **dict(zip(names, states, strict=True)))


class Episode:
    """Gives the file's first output for each frame in turn. It shares no code with reinproof."""

    def __init__(self, path):
        self._session = onnxruntime.InferenceSession(path)
        self.restart()

    def restart(self):
        self._states = {it.name: np.zeros(it.shape, np.float32) for it in self._session.get_inputs()[1:]}

    def __call__(self, frame):
        scores, *states = self._session.run(None, {"input": np.float32(frame).reshape(1, -1), **self._states})
        self._states = dict(zip(self._states, states, strict=True))
        return scores[0]
