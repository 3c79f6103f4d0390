import pandas as pd
import pytest

from tests.simulations.releases import intent_releases


@pytest.fixture(scope="session")
def intents():
    return intent_releases()


@pytest.fixture(scope="session", params=["generated", "CLINC"])
def releases(request, intents):
    if request.param == "generated":
        return intents
    shared = request.getfixturevalue("shared")
    return {version: pd.read_csv(shared / "releases" / f"clinc_v{version}.csv") for version in range(1, 6)}
