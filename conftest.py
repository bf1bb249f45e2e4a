"""Options and fixtures for the tests of the core and of every plugin."""

import os
from pathlib import Path

import pytest


def pytest_addoption(parser):
    parser.addoption("--corpus", type=Path, metavar="DIR", help="a folder of models with their inputs and answers")
    parser.addoption("--slow", action="store_true", help="also run the long sweeps")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: a long sweep, which runs only with --slow")
    corpus = config.getoption("--corpus")
    if corpus and not corpus.is_dir():
        raise pytest.UsageError(f"--corpus: {corpus} is not a folder")


def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker("slow") and not config.getoption("--slow"):
            item.add_marker(pytest.mark.skip(reason="needs --slow"))


def pytest_generate_tests(metafunc):
    """A test that takes `corpus_case` runs on each case folder that matches a glob in its module's `CASES`."""
    if "corpus_case" in metafunc.fixturenames:
        corpus = metafunc.config.getoption("--corpus")
        patterns = getattr(metafunc.module, "CASES", ["*/*"]) if corpus else []
        cases = sorted({file.parent for pattern in patterns for file in corpus.resolve().glob(f"{pattern}/case.json")})
        metafunc.parametrize("corpus_case", cases, ids=[f"{case.parent.name}/{case.name}" for case in cases])


@pytest.fixture(scope="session")
def corpus(request):
    return (request.config.getoption("--corpus") or pytest.skip("needs --corpus DIR")).resolve()


@pytest.fixture(scope="session", autouse=True)
def _environment(tmp_path_factory):
    """Tests neither read nor fill the user's cache, and see the traceback of a fault."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NNCORE_DEBUG", "1")
        if "NNCORE_CACHE_DIR" not in os.environ:
            patch.setenv("NNCORE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
