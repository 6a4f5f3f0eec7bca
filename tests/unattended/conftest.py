import pytest


class Runs:
    """Runs of the real command with one state, and what a SIEM would hold after them."""

    def __init__(self, cli, folder):
        self.cli, self.state, self.inputs = cli, folder / "state", folder / "inputs"
        self.inputs.mkdir()
        self.flows, self.latest = [], {}

    def __call__(self, *arguments, inputs=None, status=0):
        outcome = self.raw("--format", "json", *arguments, inputs=inputs)
        assert outcome.status == status, outcome.stderr
        document = outcome.json()
        self.flows += document["flows"]
        self.latest |= {one["id"]: one for one in (*document["incidents"], *document["cases"])}
        for id in document["state"]["withdrawn"]:
            del self.latest[id]
        return document

    def raw(self, *arguments, inputs=None):
        return self.cli("scan", inputs or self.inputs, "--state", self.state, *arguments)

    def append(self, name, content):
        with (self.inputs / name).open("ab") as file:
            file.write(content)

    def told(self, kind):
        return [one for id, one in self.latest.items() if id.startswith(kind)]


@pytest.fixture
def runs(cli, tmp_path):
    return Runs(cli, tmp_path)
