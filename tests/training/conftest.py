import pytest

from tests.training import tables


@pytest.fixture(scope="session")
def quick(tmp_path_factory):
    path = tmp_path_factory.mktemp("config") / "quick.toml"
    path.write_text(tables.QUICK)
    return path


@pytest.fixture
def train(cli, quick, tmp_path):
    """Runs `flowguard train` with a tiny network, into tmp_path/model."""

    def run(dataset, data, *options):
        if not hasattr(data, "exists"):
            data.to_csv(data := tmp_path / "flows.csv", index=False)
        settings = ["--config", quick, "--out", tmp_path / "model", "--device", "cpu"]
        return cli("train", "--dataset", dataset, "--data", data, *settings, *options)

    return run


@pytest.fixture(scope="session")
def trained(cli, quick, tmp_path_factory):
    """A folder with NF-UNSW-NB15-v2.csv, and `model`, trained on it."""
    folder = tmp_path_factory.mktemp("trained")
    tables.netflow().to_csv(folder / "NF-UNSW-NB15-v2.csv", index=False)
    outcome = cli(
        "train", "--dataset", "nf-unsw", "--data", folder, "--config", quick, "--out", folder / "model"
    )
    assert outcome.status == 0, outcome.stderr
    return folder
