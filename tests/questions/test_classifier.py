"""HCP-MIC's question classifier: fitted, exported and served."""

import json
import shutil

import pytest
from transformers import BertConfig, BertModel, BertTokenizer

from radvqa.errors import Unavailable
from radvqa.questions import Declined, QuestionParser
from radvqa.questions.classifier import QuestionClassifier
from radvqa_training.config.questions import QuestionSettings
from radvqa_training.export.question_classifier import export_router
from radvqa_training.questions.classifier import build_encoder
from radvqa_training.questions.wordings import generate_questions, label_questions
from radvqa_training.trainer.question_classifier import fit_router

QUESTIONS = ["what is abnormal in the image?", "is this image normal?"]
PAPER = QuestionSettings(pretrained=False, classes="paper", wordings=2000, epochs=6, learning_rate=3e-3)


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    fit_router(PAPER, QUESTIONS, directory, seed=0)
    export_router(PAPER, directory, directory / "bundle")
    return directory


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("is the mri normal", "asks_if_normal"),
        ("is there an abnormality in the mri", "asks_if_abnormal"),
        ("what is the primary abnormality", "open"),
    ],
)
def test_classifier_fitted_predicts_paper_class(run_directory, vocabulary, parser, question, expected):
    assert QuestionClassifier.load(run_directory / "bundle").predict_class(question) == expected
    assert QuestionParser.load(run_directory / "bundle", vocabulary).parse(question) == parser.parse(question)


def test_parse_classifier_disagrees_declines_only_its_classes(run_directory, vocabulary, tmp_path):
    shutil.copytree(run_directory / "bundle", tmp_path, dirs_exist_ok=True)
    # The classes are spelled as format 1 stores them.
    classes = [["normality", "yes_no"], ["normality", "negated"], ["abnormality", "open"]]
    (tmp_path / "router" / "router.json").write_text(json.dumps({"classes": classes, "min_probability": 1.0}))
    parser = QuestionParser.load(tmp_path, vocabulary)
    assert "classifier" in parser.parse("is the mri normal?").reason
    assert parser.parse("is this a ct?").task == "modality"
    assert isinstance(parser.parse("does this need an mri?"), Declined)


def test_fit_router_finished_is_not_repeated(run_directory):
    modified = {path: path.stat().st_mtime_ns for path in run_directory.rglob("*")}
    fit_router(PAPER, QUESTIONS, run_directory, seed=0)
    assert {path: path.stat().st_mtime_ns for path in run_directory.rglob("*")} == modified


def test_build_encoder_missing_model_names_setting(tmp_path):
    with pytest.raises(Unavailable, match=r"questions\.encoder"):
        build_encoder(QuestionSettings(encoder=str(tmp_path)), ["what plane"])


def test_build_encoder_pruned_keeps_each_embedding(tmp_path):
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "zebra", "walrus", "plane"]
    sizes = {"hidden_size": 8, "num_attention_heads": 1, "intermediate_size": 8, "num_hidden_layers": 2}
    original = BertModel(BertConfig(vocab_size=len(pieces), **sizes))
    original.save_pretrained(tmp_path)
    BertTokenizer(vocab={piece: index for index, piece in enumerate(pieces)}).save_pretrained(tmp_path)

    settings = QuestionSettings(encoder=str(tmp_path), layers=1, vocabulary_size=6)
    encoder, tokenizer = build_encoder(settings, ["plane"])
    assert len(encoder.encoder.layer) == 1
    assert tokenizer.encode("the walrus plane").tokens == ["[CLS]", "the", "[UNK]", "plane", "[SEP]"]
    embedding = encoder.embeddings.word_embeddings.weight[tokenizer.token_to_id("plane")]
    assert embedding.equal(original.embeddings.word_embeddings.weight[pieces.index("plane")])


def test_generate_questions_follow_from_seed_and_are_mostly_labeled():
    assert list(generate_questions(200, seed=1)) == list(generate_questions(200, seed=1))
    assert len(label_questions([], 200, seed=1)) >= 180
