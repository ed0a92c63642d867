"""The question classifier of HCP-MIC (section 4.1): a pretrained transformer, then a two-layer MLP.

It differs in averaging over the tokens, which is how MiniLM was pretrained, and can be pruned.
"""

import string
from collections.abc import Sequence

import torch
from tokenizers import Tokenizer
from tokenizers.implementations.bert_wordpiece import BertWordPieceTokenizer
from torch import Tensor, nn
from transformers import BertConfig, BertModel, BertTokenizer
from transformers.utils import logging as transformers_logging

from radvqa.errors import InvalidInputError, Unavailable
from radvqa.questions.classifier import MAX_TOKEN_COUNT, QUESTION_CLASSES
from radvqa_training.config.questions import QuestionSettings

_TINY_WIDTH = 64


class QuestionNetwork(nn.Module):
    """Maps token ids [batch, tokens] to the logits [batch, 3] of the paper's question classes."""

    def __init__(self, encoder: BertModel) -> None:
        super().__init__()
        self.encoder = encoder
        width = encoder.config.hidden_size
        self.mlp = nn.Sequential(
            nn.Linear(width, width // 2), nn.ReLU(), nn.Linear(width // 2, len(QUESTION_CLASSES))
        )

    def forward(self, tokens: Tensor, mask: Tensor | None = None) -> Tensor:
        states = self.encoder(input_ids=tokens, attention_mask=mask).last_hidden_state
        pooled = states.mean(1) if mask is None else (states * mask[..., None]).sum(1) / mask.sum(1, True)
        logits: Tensor = self.mlp(pooled)
        return logits


def create_encoder(config: BertConfig) -> BertModel:
    """Return an encoder with random weights."""
    return BertModel(config, add_pooling_layer=False)


def build_encoder(settings: QuestionSettings, texts: Sequence[str]) -> tuple[BertModel, Tokenizer]:
    """Return the recipe's encoder and its tokenizer. Pruning keeps the word pieces of `texts`."""
    if not settings.pretrained:
        return _create_tiny_encoder(texts)
    encoder, tokenizer = _load_pretrained(settings.encoder)
    if settings.layers:
        encoder.encoder.layer = encoder.encoder.layer[: settings.layers]
        encoder.config.num_hidden_layers = len(encoder.encoder.layer)
    if settings.vocabulary_size:
        selected = _select_pieces(tokenizer, texts, settings.vocabulary_size)
        rows = encoder.embeddings.word_embeddings.weight[[tokenizer.token_to_id(piece) for piece in selected]]
        # Frozen, so that words which are not in the training questions stay near their synonyms.
        encoder.embeddings.word_embeddings = nn.Embedding.from_pretrained(rows.detach(), freeze=True)
        encoder.config.vocab_size = len(selected)
        tokenizer = _create_tokenizer(selected)
    return encoder, tokenizer


def _load_pretrained(name: str) -> tuple[BertModel, Tokenizer]:
    transformers_logging.set_verbosity_error()
    transformers_logging.disable_progress_bar()
    try:
        config = BertConfig.from_pretrained(name)
        if config.model_type != "bert":
            raise InvalidInputError("bad_setting", f"questions.encoder must be a BERT, and '{name}' is not.")
        encoder = BertModel.from_pretrained(name, add_pooling_layer=False, dtype=torch.float32)
        # The model's own word pieces: ids from any other vocabulary would be noise to it.
        tokenizer: Tokenizer = BertTokenizer.from_pretrained(name).backend_tokenizer
    except OSError as error:
        raise Unavailable(
            "encoder_unavailable",
            f"The question encoder '{name}' could not be loaded. Check the network, or name a directory or "
            "another model, as in --set questions.encoder=google-bert/bert-base-cased.",
        ) from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return encoder, tokenizer


def _select_pieces(tokenizer: Tokenizer, texts: Sequence[str], size: int) -> list[str]:
    """Return the pieces of `texts` and the alphabet, then the most frequent, which BERT lists first."""
    ids = tokenizer.get_vocab()
    selected = {piece for encoding in tokenizer.encode_batch(list(texts)) for piece in encoding.tokens}
    selected |= set(_list_basic_pieces()) & ids.keys()
    others = [
        piece
        for piece in sorted(ids, key=ids.__getitem__)
        if piece not in selected and piece.isascii() and piece.lstrip("#").isalpha()
    ]
    return sorted(selected.union(others[: max(0, size - len(selected))]), key=ids.__getitem__)


def _list_basic_pieces() -> list[str]:
    characters = string.ascii_lowercase + string.digits
    return [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "*",
        *characters,
        *(f"##{character}" for character in characters),
    ]


def _create_tokenizer(pieces: Sequence[str]) -> Tokenizer:
    ids = {piece: index for index, piece in enumerate(pieces)}
    return Tokenizer.from_str(BertWordPieceTokenizer(ids).to_str())


def _create_tiny_encoder(texts: Sequence[str]) -> tuple[BertModel, Tokenizer]:
    pieces = list(
        dict.fromkeys(_list_basic_pieces() + sorted({word for text in texts for word in text.split()}))
    )
    config = BertConfig(
        vocab_size=len(pieces),
        hidden_size=_TINY_WIDTH,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=2 * _TINY_WIDTH,
        max_position_embeddings=MAX_TOKEN_COUNT,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
    )
    return create_encoder(config), _create_tokenizer(pieces)
