import pytest

from radvqa.questions import QuestionParser, load_base_vocabulary


@pytest.fixture(scope="session")
def vocabulary():
    return load_base_vocabulary().add_labels("abnormality", ["cyst", "stone"])


@pytest.fixture(scope="session")
def parser(vocabulary):
    return QuestionParser(vocabulary)
