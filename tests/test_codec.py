import hashlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skipjax import codec
from skipjax.errors import SkipjaxError

SHAPES = [(3, 3, 4, 5), (5,), (), (1, 7, 1), (20, 3)]


def arrays(seed, share, spread, shapes=SHAPES):
    rng = np.random.default_rng(seed)

    def one(shape):
        counts = np.rint(spread * rng.laplace(size=shape)) * (rng.random(shape) < share)
        counts = np.asarray(np.clip(counts, -127, 127), np.int8)
        return codec.Quantised(int(rng.integers(2)), float(rng.choice(codec.STEPS)), counts)

    return [one(shape) for shape in shapes]


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.sampled_from([0, 0.02, 0.5, 1]), st.sampled_from([0.5, 3, 300]))
def test_a_codeword_decodes_to_exactly_its_weights(seed, share, spread):
    original = arrays(seed, share, spread)
    for found, array in zip(codec.decode(codec.encode(original), SHAPES), original, strict=True):
        np.testing.assert_array_equal(found.weights, array.weights, strict=True)


def test_the_length_is_near_the_entropy_and_dead_units_are_nearly_free():
    counts = np.random.default_rng(0).choice([-1, 0, 1], (300, 100), p=[0.05, 0.9, 0.05]).astype(np.int8)
    entropy = -counts.size * (0.9 * np.log2(0.9) + 0.1 * np.log2(0.05))
    bits = 8 * len(codec.encode([codec.Quantised(0, 1.0, counts)]))
    assert 0.97 * entropy < bits < 1.04 * entropy
    assert 8 * len(codec.encode([codec.Quantised(0, 1.0, np.pad(counts, ((0, 0), (0, 100))))])) < 1.07 * bits


def test_the_code_never_changes():
    counts = (np.arange(180) ** 3 % 23 - 11) * (np.arange(180) % 7 < 2)
    codeword = codec.encode([codec.Quantised(1, 0.375, counts.reshape(SHAPES[0]).astype(np.int8))])
    assert hashlib.sha256(codeword).hexdigest()[:16] == "3711d9b0dccb8cae"


def test_no_codeword_starts_another():
    codeword = codec.encode(arrays(0, 0.5, 3))
    for other in [codeword[:cut] for cut in range(len(codeword))] + [codeword + b"\0" * more for more in (1, 4)]:
        with pytest.raises(SkipjaxError, match="not as long as it says"):
            codec.decode(other, SHAPES)


def test_any_bytes_are_refused_or_are_the_codeword_of_what_they_decode_to():
    rng, good, outcomes = np.random.default_rng(0), codec.encode(arrays(1, 0.2, 1)), set()
    flipped = [good[:at] + bytes([good[at] ^ 1 << at % 8]) + good[at + 1 :] for at in range(len(good))]
    bodies = [rng.bytes(4 * words) for words in range(40)] + [fill * 4 * n for fill in (b"\0", b"\xff") for n in (1, 9)]
    for codeword in flipped + [(len(body) // 4).to_bytes(3, "little") + body for body in bodies]:
        try:
            assert codec.encode(codec.decode(codeword, SHAPES)) == codeword
        except SkipjaxError as error:
            outcomes.add(str(error).partition(",")[0])
    assert len(outcomes) >= 2


def test_a_short_codeword_cannot_ask_for_much():
    ones = codec.encode([codec.Quantised(0, 1.0, np.full(40, 127, np.int8))])
    assert codec.decode(ones, [(40,)])[0].counts.sum() == 40 * 127
    rng, causes = np.random.default_rng(0), ""
    for _ in range(100):
        with pytest.raises(SkipjaxError) as refusal:
            codec.decode(b"\1\0\0" + rng.bytes(4), [(5000,)] * 8)
        causes += str(refusal.value)
    assert "asks for more than its length" in causes
    for shape in [(10**6, 10**6), (codec.MAX_ROWS + 1, 2)]:
        with pytest.raises(SkipjaxError, match="smaller network"):
            codec.decode(ones, [shape])
