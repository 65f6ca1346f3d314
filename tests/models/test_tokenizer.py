"""The native tokenizer against Hugging Face's."""

import json
import random
import unicodedata
from functools import cache, partial

import pytest
from tokenizers import Tokenizer

from kforge.runtime import models
from kforge.runtime.models.interface import Interface

QWEN2_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
LLAMA3_WORDS = QWEN2_WORDS.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
WORDS = "the time village Once upon return fibonacci Montréal 's 'LL 've 3.14159 2024 007"
MARKS = (
    "<s> </s> <unk> <s <|im_start|> <|im_end|> <|endoftext|> <0x41> ▁ ▁▁ \\E [SEP] [MASK] ## _ ."
)
ADDED = "<L> <R> <B> Émile dog"
FRAGMENTS = [
    *WORDS.split(),
    *MARKS.split(),
    *ADDED.split(),
    *[" "] * 12,
    *["  ", "    ", "\n", "\r\n", "\t", "\0", "\x04", "\x1c", "\x85", "\xa0", "\u180e", "\u2003"],
    *["e\u0301", "a\u0323\u0307", "\u212b", "\u1100\u1161", "\ufb01", "\u00b2", "\u0663", "\u2167"],
    *["\u4e16\u754c", "\U0001f642", "\U0001f469\u200d\U0001f4bb", "\ufeff", "\U0010ffff"],
    *[
        "\u0130",
        "\u039f\u03a3",
        "\u1e9e",
        "\u01c5",
        "\u017f",
        "\ufffd",
        "\u200b",
        "\u2028",
        "\u2e43",
    ],
    *["\u0939\u093f\u0902", "\ud55c", "\uf900", "\U0002b820", "\u24b6", "\u203f", "\xe9" * 50],
]
RANGES = [(0x20, 0x7E), (0x20, 0x7E), (0, 0x24F), (0x370, 0x52F), (0x3041, 0x30FF)]


@cache
def texts(count):
    rng = random.Random(0)

    def fragment():
        return (
            rng.choice(FRAGMENTS) if rng.random() < 0.7 else chr(rng.randint(*rng.choice(RANGES)))
        )

    short = ["".join(fragment() for _ in range(rng.randint(1, 20))) for _ in range(count)]
    return ["", *short, "".join(short), " " * 5000 + "a" * 5000]


def with_words(pattern, normalizer):
    def change(file):
        split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"}
        spell = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False}
        parts = [split | {"invert": False}, spell | {"trim_offsets": False}]
        file["normalizer"] = normalizer
        file["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": parts}

    return change


def as_qwen3(file):
    with_words(QWEN2_WORDS, {"type": "NFC"})(file)
    file["model"] |= {"continuing_subword_prefix": "", "end_of_word_suffix": ""}
    file["added_tokens"][2]["special"] = False


def as_llama3(file):
    with_words(LLAMA3_WORDS, None)(file)
    start = {"SpecialToken": {"id": "s", "type_id": 0}}
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    template = {"type": "TemplateProcessing", "single": [start, first], "pair": [first, second]}
    template["special_tokens"] = {"s": {"id": "s", "ids": [1], "tokens": ["<|im_start|>"]}}
    file["post_processor"] = {"type": "Sequence", "processors": [file["decoder"], template]}
    file["model"]["ignore_merges"] = True


def as_gpt2(file):
    file["pre_tokenizer"] = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    file["post_processor"] = file["decoder"]
    del file["model"]["type"]


def as_roberta(file):
    ends = {"cls": ["<|im_start|>", 1], "sep": ["<|im_end|>", 2]}
    offsets = {"trim_offsets": True, "add_prefix_space": False}
    file["post_processor"] = {"type": "RobertaProcessing", **ends, **offsets}
    with_added_tokens(file)


def split(pattern, behavior, invert=False):
    return {"type": "Split", "pattern": pattern, "behavior": behavior, "invert": invert}


def as_gemma3(file):
    file["normalizer"] = file["normalizer"]["normalizers"][1]
    file["pre_tokenizer"] = split({"String": " "}, "MergedWithPrevious")
    file["decoder"]["decoders"].pop()
    for content in ["\n", "\n\n", "\t", "▁▁", "▁▁▁"]:
        add_token(file, content, normalized=False)


def with_split(behavior, invert):
    return lambda file: file.update(pre_tokenizer=split({"Regex": "[▁e]"}, behavior, invert))


def add_token(file, content, **options):
    vocabulary, added = file["model"]["vocab"], file["added_tokens"]
    number = vocabulary.get(content, max(len(vocabulary), *(one["id"] + 1 for one in added)))
    plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "special"], False)
    added.append({"id": number, "content": content, "normalized": True, **plain, **options})


def with_added_tokens(file):
    add_token(file, "<L>", lstrip=True, normalized=False, special=True)
    add_token(file, "<R>", rstrip=True)
    add_token(file, "<B>", lstrip=True, rstrip=True, single_word=True, normalized=False)
    add_token(file, "Émile", lstrip=True)
    add_token(file, "dog", single_word=True)


def with_bert_normalizer(**options):
    return lambda file: file["normalizer"].update(options)


def as_first_bert(file):
    file["post_processor"] = {
        "type": "BertProcessing",
        "cls": ["[CLS]", 101],
        "sep": ["[SEP]", 102],
    }
    file["decoder"]["cleanup"] = False
    file["model"]["max_input_chars_per_word"] = 7
    del file["model"]["type"]


def with_prefix_space(file):
    file["pre_tokenizer"] = file["pre_tokenizer"]["pretokenizers"][1] | {"add_prefix_space": True}
    file["normalizer"] = {"type": "NFKD"}
    file["model"]["ignore_merges"] = True


def with_metaspace(scheme, split):
    def change(file):
        part = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split}
        file["normalizer"], file["pre_tokenizer"] = None, part
        file["decoder"] = part if split else file["decoder"]

    return change


def as_first_published(file):
    file["model"]["merges"] = [" ".join(pair) for pair in file["model"]["merges"]]
    for token in file["added_tokens"]:
        token["normalized"] = True


def without_byte_fallback(file):
    file["model"]["byte_fallback"] = False


@pytest.fixture(scope="module")
def files(fetched, llama2_tokenizer):
    smollm2 = (fetched("smollm2_135m") / "tokenizer.json").read_text()
    bert = (fetched("minilm_l6") / "tokenizer.json").read_text()
    return {"smollm2": smollm2, "llama2": llama2_tokenizer, "bert": bert}


@pytest.fixture(scope="module")
def native(cpu_files):
    return partial(models.Tokenizer, Interface(cpu_files["libllama2_cpu.so"]))


def save(text, change, folder):
    file = json.loads(text)
    if change:
        change(file)
    (folder / "tokenizer.json").write_text(json.dumps(file))
    return folder / "tokenizer.json"


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("smollm2", None),
        ("smollm2", as_qwen3),
        ("smollm2", as_llama3),
        ("smollm2", as_gpt2),
        ("smollm2", as_roberta),
        ("smollm2", with_prefix_space),
        ("llama2", None),
        ("llama2", as_first_published),
        ("llama2", with_metaspace("first", False)),
        ("llama2", with_metaspace("always", True)),
        ("llama2", without_byte_fallback),
        ("llama2", as_gemma3),
        ("llama2", with_added_tokens),
        *(
            ("llama2", with_split(behavior, invert))
            for behavior in ["Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
            for invert in [False, True]
        ),
        ("bert", None),
        ("bert", as_first_bert),
        ("bert", with_added_tokens),
        ("bert", with_bert_normalizer(lowercase=False)),
        ("bert", with_bert_normalizer(strip_accents=False, handle_chinese_chars=False)),
        ("bert", with_bert_normalizer(lowercase=False, strip_accents=True, clean_text=False)),
    ],
)
def test_tokens_and_texts_match(native, files, tmp_path, kind, change):
    path = save(files[kind], change, tmp_path)
    loaded, resaved = Tokenizer.from_file(path), tmp_path / "version 2.json"
    loaded.save(resaved)
    theirs, first, second = loaded.compile(), native(path), native(resaved)
    rng = random.Random(0)
    for text in texts(1000):
        expected = theirs.encode(text, padding=None, truncation=None).ids
        assert first.encode(text) == expected == second.encode(text), ascii(text[:200])
        # With some left out, characters and words are broken.
        some = [token for token in expected if rng.random() < 0.8]
        assert first.decode(some) == theirs.decode(some), some
    bare = theirs.encode("a b", add_special_tokens=False, padding=None).ids
    assert first.encode("a b", bare=True) == bare


def test_bert_takes_every_character_as_tokenizers_does(native, files, tmp_path):
    """With a token for each that could be changed, no change hides behind the unknown token."""
    codes = [*range(0xD800), *range(0xF8F0, 0x20100), *range(0x2A600, 0x110000, 7)]
    # Libraries differ in the very newest, and the private planes are all alike.
    known = [chr(code) for code in codes if unicodedata.category(chr(code)) != "Cn"]
    characters = [c for c in known if c < "\U000f0100"] + ["\u0378", "\U0010fffd", "\U0010fffe"]

    def change(file):
        vocabulary = file["model"]["vocab"]
        for character in characters:
            vocabulary.setdefault("##" + character, len(vocabulary))

    path = save(files["bert"], change, tmp_path)
    theirs, ours = Tokenizer.from_file(path).compile(), native(path)
    for start in range(0, len(characters), 64):
        text = " ".join(f"a{character}a" for character in characters[start : start + 64])
        assert ours.encode(text) == theirs.encode(text, padding=None, truncation=None).ids, ascii(
            text
        )


@pytest.mark.parametrize("kind", ["smollm2", "llama2", "bert"])
def test_pieces_spell_what_their_decoder_gives(native, files, tmp_path, kind):
    path = save(files[kind], None, tmp_path)
    theirs, ours = Tokenizer.from_file(str(path)).compile(), native(path)
    for text in texts(300):
        tokens = theirs.encode("A" + text, padding=None).ids
        spelled = b"".join(map(ours.piece, tokens)).decode(errors="replace")
        assert spelled.removeprefix(" ") == theirs.decode(tokens), ascii(text[:200])
    assert ours.piece(10**6) == b"" == ours.decode([10**6]).encode()


def nested(depth):
    part = {"type": "NFC"}
    for _ in range(depth):
        part = {"type": "Sequence", "normalizers": [part]}
    return part


@pytest.mark.parametrize(
    ("part", "value", "message"),
    [
        ("normalizer", {"type": "Precompiled"}, '"normalizer" has a part of .* "Precompiled"'),
        ("normalizer", nested(100), "nested too deeply"),
        ("pre_tokenizer", {"type": "Whitespace"}, 'unsupported type "Whitespace"'),
        ("pre_tokenizer", {"type": "Split", "behavior": "Other"}, '"Other", which is not'),
        ("piece_normalizer", {"type": "Other"}, 'unsupported type "Other"'),
        ("version", "3.0", "must be 1.0 or 2.0"),
        (
            "pre_tokenizer",
            {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "(a"}},
            "missing closing parenthesis",
        ),
        ("post_processor", {"type": "Other"}, 'unsupported type "Other"'),
        ("decoder", {"type": "CTC"}, 'unsupported type "CTC"'),
        ("model", {"type": "Unigram"}, '"Unigram"; only BPE'),
        ("model", {"vocab": {"a": 0}, "merges": ["a b"]}, "number 0, outside the vocabulary"),
        ("model", {"vocab": {"a": -1}, "merges": []}, '"a" must be a whole number'),
        ("model", None, '"vocab" is missing'),
        (
            "added_tokens",
            [{"id": 5, "content": "x", "control": True}],
            '"control" is not supported',
        ),
    ],
)
def test_an_unknown_part_is_refused(native, llama2_tokenizer, tmp_path, part, value, message):
    path = save(llama2_tokenizer, lambda file: file.update({part: value}), tmp_path)
    with pytest.raises(models.ModelError, match=message):
        native(path)


def test_a_negative_token_has_no_piece(library, llama2_tokenizer, tmp_path):
    with library.tokenizer(save(llama2_tokenizer, None, tmp_path)) as tokenizer:
        assert tokenizer.piece(-5) == b""
