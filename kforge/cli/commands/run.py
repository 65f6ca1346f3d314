from __future__ import annotations

from kforge.cli.flags import Parser, add_build_flags
from kforge.cli.session import Session
from kforge.engine.analysis.graph import MAIN_RUNFILES, RUNFILES, Goal
from kforge.engine.loading.sets import flatten
from kforge.engine.state.layout import BIN
from kforge.errors import UsageError

EXAMPLES = """
kforge run //models:llama2_cpu -- --prompt "Once upon a time"
kforge run --config=emulate //models:llama2_cuda -- --steps 8
"""


def add_flags(parser: Parser) -> None:
    help_text = "the target, then its arguments; put them after -- if one starts with a dash"
    parser.add_argument("patterns", nargs="*", metavar="LABEL", help=help_text)
    add_build_flags(parser)


def run(session: Session) -> int:
    label, *arguments = session.patterns
    typed_before = session.options.patterns
    session.rest = session.rest if typed_before else arguments
    outcome = session.build(session.request([label], "run"))
    if not outcome.ok:
        session.console.info(outcome.summary())
        return 1
    goal = _only_executable(label, outcome.goals)
    files = outcome.files
    files.fetch(flatten(files.graph.sets, goal.runfiles))
    files.link_runfiles(goal.executable, goal.runfiles)
    executable = f"{session.workspace}/{files.locate(goal.executable)}"
    variables = {
        "BUILD_WORKING_DIRECTORY": session.cwd,
        "BUILD_WORKSPACE_DIRECTORY": str(session.workspace),
        "RUNFILES_DIR": f"{session.workspace}/{goal.executable}.runfiles",
    }
    main_runfiles = f"{variables['RUNFILES_DIR']}/{MAIN_RUNFILES}/"
    args = [arg.replace(RUNFILES, main_runfiles) for arg in goal.args]
    env = {name: value.replace(RUNFILES, main_runfiles) for name, value in goal.env.items()}
    session.program = [executable, *args, *typed_before[1:]], {**env, **variables}
    outcome.repeatable &= bool(typed_before)
    session.finish(outcome, lambda shown: [] if shown.idle else [shown.summary()])
    return 0


def _only_executable(label: str, goals: list[Goal]) -> Goal:
    if len(goals) != 1:
        raise UsageError(f"{label} is {len(goals)} targets", fix="name the one to run")
    if not goals[0].executable.startswith(BIN + "/"):
        raise UsageError(f"{goals[0].label} is not an executable", label=goals[0].label)
    return goals[0]
