"""`report` and `replay`."""

import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer

from orchestrator.cli import complete, stored
from orchestrator.cli.app import AcceptNew, Hosts, Json, Out, Sets, Wait, Waive, app, split
from orchestrator.cli.output import progress, show, show_json, show_table, tell
from orchestrator.errors import InputError

_ATTACHMENT_BYTES = 25 << 20
_MOST_DIFFERENCES = 30
_RESULTS = {
    "same": "The same failure",
    "different": "Another failure",
    "no_failure": "No failure",
    "inconclusive": "No answer, since the run did not finish",
}


@app.command()
def report(
    run: Annotated[
        Path, typer.Argument(metavar="RUN", help="A run folder, or the logs of a failed `up` or API block.")
    ],
    cell: Annotated[str | None, typer.Option(metavar="ID", help="Default: the first failure.")] = None,
    include_prompts: Annotated[bool, typer.Option("--include-prompts", help="Share your own data set too.")] = False,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: RUN/report.")] = None,
    json: Json = False,
) -> None:
    """Write issue.md and repro.tar.gz for a failure, redacted."""
    from orchestrator.report.bug import write_bug_report

    stored.check(run)
    written = write_bug_report(run, cell, include_prompts, out)
    size = Path(written["bundle"]).stat().st_size
    if size > _ATTACHMENT_BYTES:
        tell("warning: the bundle is over GitHub's 25 MB for an attachment. Put it elsewhere, and link to it.")
    if json:
        show_json(written)
        return
    show(f"{written['title']}\n\n{written['issue']}\n{written['bundle']} ({size / 1000:,.0f} kB)\n")
    for note in written["notes"]:
        show(note)
    if rows := [[one["kind"], one["placeholder"], str(one["count"])] for one in written["redacted"]]:
        show_table(["redacted", "with", "times"], rows, numbers_from=2)
    show("Read issue.md before you post it: redaction cannot know every secret.")


@app.command()
def replay(
    bundle: Annotated[Path, typer.Argument(metavar="BUNDLE", help="A repro.tar.gz.")],
    topology: Annotated[
        str | None,
        typer.Option(help="Default: the bundle's shape, on --hosts or here.", autocompletion=complete.topologies),
    ] = None,
    hosts: Hosts = "",
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before running a stranger's code.")] = False,
    out: Out = None,
    sets: Sets = None,
    accept_new: AcceptNew = False,
    wait: Wait = False,
    waive: Waive = None,
    json: Json = False,
) -> None:
    """Run a bundle. Exits with 0 for the same failure, and with 1 for another or none."""
    from orchestrator.doctor.gate import waivers
    from orchestrator.hosts.pool import Pool
    from orchestrator.investigate.replay import Replay
    from orchestrator.run.options import Options

    options = Options(out=out, wait=wait, waived=waivers(waive or ()), sets=tuple(sets or ()))
    with closing(Replay(bundle, topology, split(hosts), options.sets)) as opened:
        tell("\n  ".join([f"{bundle} is a stranger's code.", *opened.plan()]))
        if not yes:
            _ask(bundle)
        with progress() as reporter, Pool(accept_new) as pool:
            result = opened.run(pool, options, reporter)
    for problem in result["problems"]:
        tell(problem)
    show_json(result) if json else _show_replay(result)
    raise typer.Exit(result["exit_status"])


def _ask(bundle: Path) -> None:
    if not sys.stdin.isatty():
        raise InputError(
            f"{bundle}: nothing was run, since there is no terminal to ask on. Pass --yes if you trust it."
        )
    print("Run it? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise InputError(f"{bundle}: nothing was run.")


def _show_replay(result: dict[str, Any]) -> None:
    found = result["environment"]
    rows = [[one["key"], *(", ".join(one[side])[:48] or "-" for side in "ab")] for one in found[:_MOST_DIFFERENCES]]
    show("")
    show_table(["environment", "reported", "here"], rows) if rows else show(
        "No difference in the environment is known."
    )
    if found[_MOST_DIFFERENCES:]:
        show(f"and {len(found) - _MOST_DIFFERENCES} more, in replay.json")
    show("")
    for name in ("reported", "replayed"):
        if one := result[name]:
            outcome = " in ".join(filter(None, [one["outcome"], one.get("replica") or one.get("role")]))
            show(f"{name}: " + ": ".join(filter(None, [outcome, one["root_cause"] or one.get("reason")])))
    for advice in result["replayed"]["advice"] if result["result"] == "different" else ():
        show(f"  try: {advice}")
    show(f"\n{_RESULTS[result['result']]}. The evidence is in {result['folder']}")
