"""`thresholds run FOLDER` on 5 and on 50 small models, each with 1,500 rows and a baseline, on sqlite."""

from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measure import THRESHOLDS, cost, duration, table, write_config
from tests.support import EXAMPLES, free_port, serving
from threshold_tasks.cli.app import ENVIRONMENT


def timed(name, folder, **settings):
    five, fifty = (cost([THRESHOLDS, "run", models], folder, 2, **settings).seconds for models in ("5", "50"))
    return [name, duration(five), duration(fifty), f"{fifty / five:.1f}"]


def rows(folder):
    for count in (5, 50):
        (models := Path(folder, str(count))).mkdir()
        for number in range(count):
            objective = {"rewards": {"right": 1, "wrong": -1 - number / 10}}
            write_config(models, {"path": str(EXAMPLES / "support.csv")}, objective, f"model-{number}")
    cost([THRESHOLDS, "run", "50"], folder)
    yield timed("Prefect's embedded server", folder)
    port = free_port()
    api, server = f"http://127.0.0.1:{port}/api", ["prefect", "server", "start", "--port", port, "--no-ui"]
    with serving(server, f"{api}/health", folder, **ENVIRONMENT, PREFECT_HOME=Path(folder, "prefect")):
        yield timed("A running server", folder, PREFECT_API_URL=api)


def main():
    with TemporaryDirectory() as folder:
        table(["A folder of models, with", "5 models", "50 models", "Times as long"], rows(folder))


if __name__ == "__main__":
    main()
