"""Writes cases.jsonl: small tokenizers, and the ids that Hugging Face's own library gives with them.

Run it in this directory, with the package "tokenizers" installed.
"""
import json

from tokenizers import Regex, Tokenizer, models, normalizers as N, pre_tokenizers as P, processors as R, trainers as T

TEXTS = [
    "ls -la /tmp && rm -rf ./old_project", "chmod --recursive 0777 ~", "cat <<'EOF'\nif x:\n    print(\"it's\")\n\nEOF",
    " a  b   c\n\n  d \t e  ", 'echo "Café ＡＢ 日本語 😀"', "e\u0301 ﬁ \u200b x\u00a0y \x1b[2J", "echo </s> <mask> x", "x" * 150,
]
TRAINING = (TEXTS[:4] + ["git commit -m 'remove the old files'", "echo 777 7777 ----", "find . -name '*.tmp' -delete"]) * 3
SPECIAL = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
TEMPLATE = R.TemplateProcessing(single="<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 2)])
WORDS = r"(?i:'s|'t)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"


def case(name, model, trainer, normalizer, splitter, processor, added=()):
    t = Tokenizer(model)
    t.normalizer, t.pre_tokenizer, t.post_processor = normalizer, splitter, processor
    t.train_from_iterator(TRAINING, trainer)
    t.add_tokens(list(added))
    ids = {text: t.encode(text).ids for text in TEXTS}
    return json.dumps({"name": name, "tokenizer": json.loads(t.to_str()), "ids": ids}, separators=(",", ":")) + "\n"


def wordpiece(name, *steps):
    return case(name, models.WordPiece(unk_token="<unk>"), T.WordPieceTrainer(vocab_size=150, special_tokens=SPECIAL), *steps)


def bpe(name, *steps):
    trainer = T.BpeTrainer(vocab_size=320, special_tokens=SPECIAL, initial_alphabet=P.ByteLevel.alphabet())
    return case(name, models.BPE(), trainer, *steps)


def unigram(name, *steps):
    return case(name, models.Unigram(), T.UnigramTrainer(vocab_size=90, special_tokens=SPECIAL, unk_token="<unk>"), *steps)


with open("cases.jsonl", "w") as out:
    out.writelines([
        wordpiece("BERT", N.BertNormalizer(), P.BertPreTokenizer(), R.BertProcessing(("</s>", 2), ("<s>", 0))),
        wordpiece("Whitespace", N.Sequence([N.NFD(), N.Lowercase(), N.StripAccents()]), P.Whitespace(), TEMPLATE),
        bpe("RoBERTa", None, P.ByteLevel(add_prefix_space=False), R.RobertaProcessing(("</s>", 2), ("<s>", 0))),
        bpe("added spaces", N.NFC(), P.ByteLevel(add_prefix_space=True), TEMPLATE, ["  ", "    "]),
        bpe("pattern", None, P.Sequence([P.Split(Regex(WORDS), "isolated"), P.ByteLevel(add_prefix_space=False, use_regex=False)]),
            R.Sequence([R.ByteLevel(), TEMPLATE])),
        unigram("SentencePiece", N.Sequence([N.Strip(), N.NFKC(), N.Replace(Regex(" {2,}"), " ")]), P.Metaspace(), TEMPLATE),
        unigram("first only", None, P.Sequence([P.Metaspace(prepend_scheme="first"), P.Digits(), P.Punctuation()]), TEMPLATE),
    ])
