"""python -m trainers.diffutkg [train] | evaluate"""

from cluster.shell import JsonFlag, new_app, run_app
from trainers.diffutkg import api
from trainers.diffutkg.results import sections
from trainers.options import Changes, Config, Data, NewRun, Run
from trainers.report import print_result

app = new_app("Forecast events with DiffuTKG. Without a command, `train` is run.")


@app.command()
def train(
    changes: Changes = None,
    config: Config = "default",
    data: Data = "demo",
    run: NewRun = None,
    as_json: JsonFlag = False,
) -> None:
    """Train, evaluate and report. The same command again resumes."""
    result = api.train(config=config, data=data, run=run, overrides=changes or ())
    print_result(result, sections(result), as_json)


@app.command()
def evaluate(run: Run, changes: Changes = None, as_json: JsonFlag = False) -> None:
    """Evaluate a run's model again, without a cluster. `inference.*` may be changed."""
    result = api.evaluate(run, overrides=changes or ())
    print_result(result, sections(result), as_json)


if __name__ == "__main__":
    run_app(app, "trainers.diffutkg", default_command="train")
