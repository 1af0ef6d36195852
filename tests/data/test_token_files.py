"""Files of tokens, tokenizers, and sources with a length and an index."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers

from skipjax.data import DataSpec, permuted
from skipjax.errors import SkipjaxError

TOKENS = np.random.default_rng(0).permutation(6001).astype(np.uint16)


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SKIPJAX_DATA", str(tmp_path / "cache"))


@pytest.fixture
def streaming(monkeypatch):
    monkeypatch.setattr("skipjax.data.token_files.MOST_TOKENS_IN_MEMORY", 0)
    monkeypatch.setattr("skipjax.data.shards._TOKENS_AT_A_TIME", 1024)
    monkeypatch.setattr("skipjax.data.indexed.MOST_BYTES_IN_MEMORY", 0)


def load(path=None, **keys):
    return DataSpec(**{"path": path and str(path), "task": "language", "context": 10} | keys).load()


def write_shard(file, tokens):
    file.write_bytes(np.pad([20240520, 1, len(tokens)], (0, 253)).astype("<i4").tobytes() + tokens.tobytes())


def every_row(data):
    return data.stream.take(np.arange(len(data.stream)))


def test_each_kind_of_file_gives_the_arrays_tokens(tmp_path):
    TOKENS.tofile(tmp_path / "bare.bin")
    TOKENS.astype("<u4").tofile(tmp_path / "wide.bin")
    np.save(tmp_path / "array.npy", TOKENS.astype(">i8"))
    write_shard(tmp_path / "part_1.bin", TOKENS[:1000])
    write_shard(tmp_path / "part_2.bin", TOKENS[1000:])
    found = [load(tmp_path / name) for name in ("bare.bin", "array.npy", "part_*.bin")]
    found.append(load(tmp_path / "wide.bin", token_bits=32))
    assert {(data.digest, data.vocabulary) for data in found} == {(load(arrays=TOKENS).digest, 6001)}
    assert load(tmp_path / "bare.bin", vocabulary=6016).classes == 6016


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        (TOKENS.astype("<u4").tobytes(), {}, "set data.token_bits"),
        (b"It was in July, 1805, and the speaker was well known. " * 10, {}, "holds text, and not tokens"),
        (TOKENS.tobytes()[:-1], {}, "no whole 16-bit tokens"),
        (b"", {}, "0 bytes"),
        (np.pad([20240520, 1, 900], (0, 300)).astype("<i4").tobytes(), {}, "get a whole copy"),
        (TOKENS.tobytes(), {"vocabulary": 5000}, "holds the token 6000"),
    ],
    ids=["wide", "text", "odd", "empty", "cut", "vocabulary"],
)
def test_a_file_that_would_be_misread_is_refused(tmp_path, content, keys, message):
    (tmp_path / "train.bin").write_bytes(content)
    with pytest.raises(SkipjaxError, match=message):
        load(tmp_path / "train.bin", **keys)


@pytest.mark.parametrize("name", ["", "web_train_*.bin", "*.bin"])
def test_shards_are_streamed_with_their_own_validation_file(tmp_path, streaming, name):
    for file, tokens in zip(("train_01", "train_02", "val_00"), np.split(TOKENS, [2005, 5000]), strict=True):
        write_shard(tmp_path / f"web_{file}.bin", tokens)
    data = load(tmp_path / name, validation_size=20)
    x, y = every_row(data)
    np.testing.assert_array_equal(x.ravel(), np.r_[TOKENS[:2000], TOKENS[2005:4795]])
    np.testing.assert_array_equal(y.ravel(), np.r_[TOKENS[1:2001], TOKENS[2006:4796]])
    np.testing.assert_array_equal(data.validation.x.ravel(), TOKENS[4795:4995])
    np.testing.assert_array_equal(data.test.x.ravel(), TOKENS[5000:6000])
    assert np.isin(data.train.x, x).all() and data.vocabulary == 1 + TOKENS.max()


def test_a_change_to_any_token_of_a_streamed_file_is_noticed(tmp_path, streaming):
    digests = []
    for token in (0, 0, 1):
        np.r_[TOKENS[:3333], np.uint16(token), TOKENS[3334:]].tofile(tmp_path / "train.bin")
        digests.append(load(tmp_path / "train.bin", test_size=4).digest)
    assert digests[0] == digests[1] != digests[2]


def test_held_out_rows_that_a_streamed_file_repeats_are_left_out(tmp_path, streaming):
    TOKENS[:5000].tofile(tmp_path / "train.bin")
    np.r_[TOKENS[5000:5500], TOKENS[1024:1344], TOKENS[5500:]].tofile(tmp_path / "val.bin")
    data = load(tmp_path / "train.bin")
    assert len(data.test.x) == 100 and not np.isin(data.test.x, TOKENS[:5000]).any()
    assert len(load(tmp_path / "train.bin", repeats="independent").test.x) == 132


@given(st.integers(1, 3000), st.integers(0, 9))
def test_a_shuffle_has_each_number_once(count, seed):
    np.testing.assert_array_equal(np.sort(permuted(np.arange(count), count, [seed])), np.arange(count))


def test_neighbours_in_a_huge_shuffle_are_unrelated():
    first, second = (permuted(np.arange(4000), 10**12, [seed]) / 10**12 for seed in (0, 1))
    assert (
        abs(first.mean() - 0.5) < 0.02 and np.abs(np.corrcoef([first[1:], first[:-1], second[1:]])[0, 1:]).max() < 0.05
    )


@pytest.fixture
def tokenizer(tmp_path):
    made = Tokenizer(models.WordLevel({f"w{n}": n for n in range(6001)} | {"</s>": 6001, "?": 6002}, "?"))
    made.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    made.enable_truncation(5)
    made.save(str(tmp_path / "tokenizer.json"))
    return str(tmp_path / "tokenizer.json")


def spelt(tokens):
    return " ".join(f"w{token}" for token in tokens)


def test_a_text_is_tokenised(tmp_path, tokenizer):
    (tmp_path / "text.txt").write_text("\n".join(map(spelt, np.array_split(TOKENS, 50))), encoding="utf-8-sig")
    data = load(tmp_path / "text.txt", tokenizer=tokenizer)
    assert (data.digest, data.vocabulary) == (load(arrays=TOKENS).digest, 6003)


class Items:
    """It makes each item when asked, and counts them."""

    def __init__(self, length, item):
        self.length, self.item, self.asked = length, item, 0

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        self.asked += 1
        return self.item(index)


def test_documents_are_joined_by_the_end_of_text(tokenizer):
    documents = np.array_split(TOKENS, 50)
    source = Items(51, lambda index: {"url": "", "text": spelt(documents[index - 1]) if index else ""})
    joined = np.concatenate([np.append(own, 6001) for own in documents])
    assert load(source=source, tokenizer=tokenizer).digest == load(arrays=joined).digest


def test_padding_that_a_mask_marks_is_left_out():
    documents = np.array_split(TOKENS, 50)
    padded = [{"input_ids": np.resize(own, 130), "attention_mask": np.arange(130) < len(own)} for own in documents]
    assert load(source=padded).digest == load(arrays=TOKENS).digest


def example(index):
    return np.random.default_rng(index).normal(size=3) + index, index % 3


def test_a_small_source_is_read_as_its_arrays_or_its_table():
    x, y = map(np.array, zip(*map(example, range(60)), strict=True))
    expected = DataSpec(arrays=(x, y)).load().digest
    assert DataSpec(arrays=Items(60, example)).load().digest == expected
    assert DataSpec(source=Items(60, lambda at: {"id": at, "image": x[at], "label": y[at]})).load().digest == expected
    table = DataSpec(source=Items(60, lambda at: {"a": x[at, 0], "b": x[at, 1], "label": y[at]})).load()
    assert table.feature_names == ("a", "b")


def test_an_image_with_its_channels_first_is_turned_round():
    data = DataSpec(source=Items(20, lambda at: (np.random.default_rng(at).random((3, 5, 6)), at % 2))).load()
    assert data.train.x.shape[1:] == (5, 6, 3)


def test_a_huge_source_is_not_read_ahead():
    source = Items(10**9, example)
    data = DataSpec(source=source, test_size=50, validation_size=50).load()
    assert source.asked < 300 and data.training_examples == 10**9 - 100 and data.classes == 3


def test_a_streamed_source_trains_on_none_of_its_held_out_items(streaming):
    data = DataSpec(source=Items(100, lambda index: ([index], index % 2)), validation_size="auto").load()
    parts = [every_row(data).x, data.test.x, data.validation.x]
    assert sorted(np.concatenate(parts).ravel()) == list(range(100)) and len(data.test.x) == 10


@pytest.mark.slow
def test_a_tokenizer_by_name(tmp_path):
    (tmp_path / "text.txt").write_text("".join(f"Hello world {n}\n" for n in range(200)))
    data = load(tmp_path / "text.txt", tokenizer="openai-community/gpt2")
    assert data.vocabulary == 50257 and data.train.x[0, :2].tolist() == [15496, 995]


def test_a_table_in_two_parts_keeps_both():
    def rows(first, count):
        return Items(count, lambda at: {"a": np.sin(first + at), "b": np.cos(first + at), "label": at % 2})

    data = DataSpec(source={"train": rows(0, 60), "test": rows(60, 20)}).load()
    assert (len(data.train.y), len(data.test.y)) == (60, 20)


def test_a_held_out_shard_is_found_when_train_is_part_of_another_word(tmp_path):
    write_shard(tmp_path / "pretrain_train_000.bin", TOKENS[:5001])
    write_shard(tmp_path / "pretrain_val_000.bin", TOKENS[5001:])
    data = load(tmp_path / "*.bin")
    assert len(data.train.y) == 500 and data.test.x.ravel()[:999].tolist() == TOKENS[5001:-1].tolist()
