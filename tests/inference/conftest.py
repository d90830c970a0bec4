import pytest

import limits_lm


@pytest.fixture(scope="session")
def models(run, trigram, tmp_path_factory):
    """The path of a model for each back end."""
    limits_lm.ensemble([run, trigram], mixture := tmp_path_factory.mktemp("mixture"))
    return {"neural": run, "n-gram": trigram, "arpa": trigram.with_suffix(".arpa"), "ensemble": mixture}


@pytest.fixture(params=["neural", "n-gram", "arpa", "ensemble"], scope="session")
def each(request, models):
    return limits_lm.load(models[request.param])
