"""Small tokenizers of each family's kind, trained on the tests' own text."""

import sentencepiece
import tokenizers
import transformers

TEXT = [
    "Please describe this image in detail. A cat sits on a table near a red cup. What colour is it?",
    "Answer yes or no. Can you clearly see any dog? Yes. No. Be brief. Hello. And this one?",
    "USER: ASSISTANT: User: Assistant: system user assistant model",
    "one\n\ntwo.\n\nthree\n\n\nfour.\nfive",
]


def byte_pairs(special, **names):
    trainee = transformers.Qwen2Tokenizer().backend_tokenizer
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=450 + len(special), initial_alphabet=alphabet, special_tokens=special, show_progress=False
    )
    fresh = tokenizers.Tokenizer(tokenizers.models.BPE())
    fresh.pre_tokenizer, fresh.decoder = trainee.pre_tokenizer, trainee.decoder
    fresh.train_from_iterator(TEXT, trainer)
    return transformers.TokenizersBackend(tokenizer_object=fresh, **names)


def sentence_pieces(folder, special, **settings):
    """Writes tokenizer.model, from which the converter and transformers each make their own tokenizer."""
    with (folder / "tokenizer.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(TEXT),
            model_writer=file,
            model_type="bpe",
            vocab_size=420,
            byte_fallback=True,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            control_symbols=special,
            minloglevel=2,
            **settings,
        )
    return folder
