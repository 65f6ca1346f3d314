from __future__ import annotations

import json
from typing import TYPE_CHECKING

from kforge.cli.flags import Parser
from kforge.cli.session import Session
from kforge.engine.query.syntax import Match, parse
from kforge.errors import UsageError

if TYPE_CHECKING:
    from kforge.engine.loading.loader import Loader

EXAMPLES = """
kforge query 'deps(//models:llama2_cpu)' --noimplicit_deps
kforge query 'tests(rdeps(//..., //kernels:simd))'
kforge query 'kind(cc_library, //...) - //models/...'
kforge query 'somepath(//app, //base)' --output=graph | dot -Tsvg > path.svg
"""


def add_flags(parser: Parser) -> None:
    help_text = "patterns; deps, rdeps, somepath, allpaths, kind, filter, attr, tests, set; + - ^"
    parser.add_argument("patterns", nargs="*", metavar="EXPRESSION", help=help_text)
    parser.add_argument(
        "--output", choices=["label", "label_kind", "graph", "json"], default="label"
    )
    help_text = "--noimplicit_deps leaves out toolchains and others that no BUILD file names"
    parser.switch("--implicit_deps", default=True, help=help_text)


def run(session: Session) -> int:
    options = session.options
    if not options.patterns and not session.rest:
        raise UsageError("there is no expression", fix="try kforge query 'deps(//...)'")
    expression = parse(" ".join(session.patterns))

    def answer(loader: Loader) -> list[tuple[object, ...]]:
        from kforge.engine.query.evaluate import Query

        query = Query(loader, session.folder, implicit_deps=options.implicit_deps)
        return list(map(tuple, query.answer(expression)))

    nodes = list(map(Match._make, session.load(answer)))
    session.result["query"] = [
        {name: value for name, value in node._asdict().items() if value is not None}
        for node in nodes
    ]
    if session.wants_json:
        return 0
    if options.output == "json":
        print(json.dumps(session.result["query"], indent=1))
    elif options.output == "graph":
        print(_graphviz(nodes))
    else:
        for node in nodes:
            print(*([node.kind] if options.output == "label_kind" else []), node.label)
    return 0


def _graphviz(nodes: list[Match]) -> str:
    names = {node.label: json.dumps(node.label, ensure_ascii=False) for node in nodes}
    lines = ["digraph targets {", "  node [shape=box];"]
    for node in nodes:
        name = names[node.label]
        lines += [f"  {name};", *(f"  {name} -> {names[d]};" for d in node.deps if d in names)]
    return "\n".join([*lines, "}"])
