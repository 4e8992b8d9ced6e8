"""The first numbers of `numpy.random.default_rng(seed)`, for many seeds at once.

Building a generator for each of a million episodes would take longer than simulating them. This is
NumPy's SeedSequence and PCG64 on arrays; a batch checks it against a real reset when it is opened.
"""

from collections.abc import Callable

import numpy as np

from reinproof_spec.arrays import Array, Floats

Wide = tuple[Array, Array]
"""128-bit numbers, as their high and low halves."""

_MULTIPLIER_HIGH, _MULTIPLIER_LOW = 0x2360ED051FC65DA4, 0x4385DF649FCCF645
_LOW_32 = 0xFFFFFFFF


def first_uniforms(seeds: Array, count: int) -> Floats:
    """[count, seeds]: what `default_rng(seed).random(count)` gives, for uint64 seeds."""
    state_high, state_low, stream_high, stream_low = _seed_words(seeds)
    increment = (stream_high << 1 | stream_low >> 63, stream_low << 1 | 1)
    state = _advance(_add(increment, (state_high, state_low)), increment)
    uniforms = np.empty((count, len(seeds)))
    for row in uniforms:
        high, low = state = _advance(state, increment)
        folded, turn = high ^ low, high >> 58
        row[:] = ((folded >> turn | folded << (-turn & 63)) >> 11) * 2.0**-53
    return uniforms


def _seed_words(seeds: Array) -> list[Array]:
    """`SeedSequence(seed).generate_state(4, uint64)`."""
    mix_in, draw_out = _hasher(0x43B0D7E5, 0x931E8875), _hasher(0x8B51F9DD, 0x58F38DED)
    zeros = np.zeros_like(seeds)
    pool = [mix_in(word.astype(np.uint32)) for word in (seeds & _LOW_32, seeds >> 32, zeros, zeros)]
    for source in range(4):
        for target in range(4):
            if source != target:
                mixed = pool[target] * 0xCA01F9DD - mix_in(pool[source]) * 0x4973F715
                pool[target] = mixed ^ mixed >> 16
    halves = [draw_out(word).astype(np.uint64) for word in pool * 2]
    return [low | high << 32 for low, high in zip(halves[::2], halves[1::2], strict=True)]


def _hasher(constant: int, multiplier: int) -> Callable[[Array], Array]:
    def hashed(word: Array) -> Array:
        nonlocal constant
        word = word ^ constant
        constant = constant * multiplier & _LOW_32
        word = word * constant
        return word ^ word >> 16

    return hashed


def _advance(state: Wide, increment: Wide) -> Wide:
    high, low = state
    carry = _high_half_of_product(low, _MULTIPLIER_LOW)
    return _add((high * _MULTIPLIER_LOW + low * _MULTIPLIER_HIGH + carry, low * _MULTIPLIER_LOW), increment)


def _add(left: Wide, right: Wide) -> Wide:
    low = left[1] + right[1]
    return left[0] + right[0] + (low < left[1]), low


def _high_half_of_product(left: Array, right: int) -> Array:
    left_high, left_low, right_high, right_low = left >> 32, left & _LOW_32, right >> 32, right & _LOW_32
    middle = left_high * right_low + (left_low * right_low >> 32)
    other_middle = left_low * right_high + (middle & _LOW_32)
    return left_high * right_high + (middle >> 32) + (other_middle >> 32)
