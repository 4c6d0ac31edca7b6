"""The `jfm` command."""

from importlib import import_module

from jfm_rt.cli import launch, make_app

# In the order of a working day. Each module has a function `command`.
COMMANDS = {
    "demo": "jfm_tools.commands.demo",
    "setup": "jfm_tools.commands.setup",
    "doctor": "jfm_tools.commands.doctor",
    "calibrate": "jfm_tools.commands.calibrate",
    "record": "jfm_tools.commands.record",
    "inspect": "jfm_tools.commands.inspect",
    "import": "jfm_tools.commands.import_",
    "train": "jfm_tools.commands.train",
    "eval": "jfm_tools.commands.eval",
    "run": "jfm_rt.run",
    "plan": "jfm_tools.commands.plan",
    "replay": "jfm_tools.commands.replay",
    "emulate": "jfm_tools.commands.emulate",
    "study": "jfm_tools.commands.study",
    "bench": "jfm_tools.commands.bench",
    "soak": "jfm_tools.commands.soak",
}

app = make_app()
app.info.help, app.info.no_args_is_help = "Set up, record, learn and control a tendon-driven finger.", True
for name, module in COMMANDS.items():
    app.command(name)(import_module(module).command)


def main() -> None:
    launch(app)
