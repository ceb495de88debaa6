"""`matrix run`: every cell, on as few clusters and servers as possible."""

from contextlib import closing
from typing import Any

from orchestrator import interrupt
from orchestrator.cluster.server import secret_values
from orchestrator.errors import BedError, InputError
from orchestrator.hosts.pool import Pool
from orchestrator.imaging.software import check
from orchestrator.matrix.options import Options
from orchestrator.matrix.parallel import run_side_by_side
from orchestrator.matrix.results import Earlier, Results
from orchestrator.matrix.resume import finished_attempts, had_other_settings, settings_key, software_keys
from orchestrator.matrix.runner import Runner
from orchestrator.plan.cells import Cell, digest
from orchestrator.plan.schedule import order, select, shard
from orchestrator.progress import Progress
from orchestrator.spec.model import suggest
from orchestrator.spec.playbook import Playbook
from orchestrator.store.run import RunFolder
from orchestrator.verdict.compare import check_run, parse_thresholds
from orchestrator.verdict.logs import Rules, load_rules


def run_matrix(
    pool: Pool, playbook: Playbook, cells: list[Cell], options: Options, progress: Progress
) -> dict[str, Any]:
    """Returns the summary, also after an interrupt or a fault of the test bed."""
    chosen = select(playbook, cells, options.only)
    part = None
    if options.shard:
        # Shards may run on different hosts, so those are left out.
        whole = digest(
            [[cell.id, *(cell.values[key] for key in ("model", "serve", "bench", "parallelism"))] for cell in chosen]
        )
        part = {
            "number": options.shard[0],
            "of": options.shard[1],
            "matrix": whole,
            "order": [cell.id for cell in chosen],
        }
        chosen = shard(chosen, *options.shard)
    groups, rules = order(chosen), load_rules(options.rules)
    secrets = {value for group in groups for cell in group for value in secret_values(cell)}
    _check_inputs(playbook, groups, rules, options, progress)
    with closing(RunFolder.open(options.out, playbook, secrets, options.resume, options.sets)) as run:
        earlier = {cell.id: finished_attempts(run, cell, rules) for cell in cells} if run.resumed else {}
        # What an earlier run finished stays in the table, even if this one was asked for other cells.
        ids = {cell.id for cell in chosen}
        shown = [cell for cell in cells if cell.id in ids or earlier.get(cell.id)]
        runner = Runner(run, Results(run, playbook.name, shown, rules, earlier, part), options, progress)
        run.event("run_resumed" if run.resumed else "run_started", playbook=playbook.name, cells=len(chosen))
        progress.say(f"{playbook.name}: {sum(map(len, groups))} of {len(cells)} cells, into {run.path}")
        try:
            for group in groups:
                if not runner.should_stop():
                    _run_group(pool, playbook, group, runner, earlier)
        except KeyboardInterrupt:
            runner.results.interrupted = True
        except OSError as error:
            runner.results.problems.append(f"{error.filename or run.path}: {error.strerror}. Check the disk.")
        except InputError as error:
            if run.discard_if_unused():
                raise
            runner.results.problems += error.problems
        with interrupt.shielded():
            summary = runner.results.finish(options.baseline, options.thresholds)
            run.event("run_finished", exit_status=summary["exit_status"])
        return summary


def _check_inputs(
    playbook: Playbook, groups: list[list[Cell]], rules: Rules, options: Options, progress: Progress
) -> None:
    known = [*rules.categories, "exception", "none"]
    if problems := [
        f"{playbook.document.place('expect', number, 'category')}: there is no category `{expect.category}`. "
        + suggest(expect.category, known)
        for number, (_, expect) in enumerate(playbook.expect)
        if expect.category and expect.category not in known
    ]:
        raise InputError(problems)
    parse_thresholds(options.thresholds)
    if options.baseline:
        check_run(options.baseline)
    for group in groups:
        check(group[0].topology, progress)


def _run_group(pool: Pool, playbook: Playbook, cells: list[Cell], runner: Runner, earlier: Earlier) -> None:
    """The cells of one cluster."""
    results = runner.results
    try:
        prepared = runner.prepare(pool, playbook, cells)
        keys = software_keys(runner.run, cells, prepared, earlier, runner.progress)
    except BedError as error:
        if any(map(results.tried, cells)):
            results.problems.append(
                f"{cells[0].topology.name}: earlier results were not checked against today's image. {error}"
            )
        runner.give_up([cell for cell in cells if results.tried(cell) < cell.settings.repeats], error)
        return
    for cell in cells:
        results.settle(cell, settings_key(cell), keys[cell.id], runner.options.retry_failed)
    pending = [cell for cell in cells for _ in range(cell.settings.repeats - results.tried(cell))]
    if kept := len(cells) - len({cell.id for cell in pending}):
        runner.progress.say(f"keeping {kept} finished cells")
    untried = [cell for cell in cells if not results.tried(cell)] if runner.run.resumed else []
    if changed := sum(had_other_settings(runner.run, cell) for cell in untried):
        runner.progress.say(f"{changed} cells run again, because their files or --set differ from the earlier run's")
    if runner.options.parallel > 1:
        run_side_by_side(runner, pending, prepared)
    else:
        runner.work(iter([pending, []]).__next__, prepared)
    for finding in prepared.gate.findings:
        runner.run.event("finding", **finding.to_json())
