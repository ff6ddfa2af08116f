"""Commands for those who tune search: eval, trace and the model."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from skillcell.cli.common import Json, Tenant, admin, admin_list, group, progress, show, table

if TYPE_CHECKING:
    from skillcell.dispatcher.search.cards import Card
    from skillcell.dispatcher.search.evaluation import QueryResult
    from skillcell.dispatcher.search.model import EmbeddingModel

app = typer.Typer()
model = group("The embedding model that search uses.")

_ROWS = 10
_MODEL = "SKILLCELL_SEARCH_MODEL"


@model.command()
def fetch(
    name: Annotated[str | None, typer.Argument(envvar=_MODEL, help="Its name on the hub.")] = None,
    as_json: Json = False,
) -> None:
    """Download a model to this machine. A dispatcher takes it up when it next starts."""
    from skillcell.dispatcher.search.model import fetch

    if found := fetch(name):
        show(as_json, {"model": found.name}, f"{found.name} is ready.")
    else:
        show(as_json, {"model": None}, "No model is wanted.")


def _model(name: str | None) -> "EmbeddingModel | None":
    from skillcell.contract import SkillcellError
    from skillcell.dispatcher.search.model import load

    try:
        return load(name)
    except SkillcellError as error:
        if name:
            raise
        progress(f"warning: Search is lexical only. {error.error.message} {error.error.hint}")
        return None


def _local(paths: list[Path]) -> Iterator["Card"]:
    from skillcell.dispatcher.search.cards import Card
    from skillcell.dispatcher.search.cases import read_cards
    from skillcell.publish import collection, source
    from skillcell.publish.options import LoadOptions

    files = [path for path in paths if not path.is_dir() and path.name.lower() != "skill.md"]
    for file in files:
        yield from read_cards(file)
    for folder in collection.find([path for path in paths if path not in files], progress):
        yield Card.of(source.load(folder, LoadOptions("any")).manifest("eval"))


def _catalog(paths: list[Path], published: list["Card"]) -> list["Card"]:
    """The published skills and the local ones. A local skill replaces its namesake, but keeps the admin's weight."""
    from skillcell.contract import SkillcellError

    known = {card.name: card for card in published}
    local: dict[str, Card] = {}
    for card in _local(paths):
        if card.name in local:
            raise SkillcellError("invalid_request", f"Two skills are named {card.name}.", "Leave one out.")
        local[card.name] = card.model_copy(update={"weight": known.get(card.name, card).weight})
    if not (known or local):
        raise SkillcellError("invalid_request", "The catalog has no skills.", "Name skill folders, or a tools.jsonl.")
    return list((known | local).values())


@app.command("eval")
def evaluate(
    folders: Annotated[list[Path] | None, typer.Argument(metavar="[DIR...]", help="Skill folders.")] = None,
    catalog: Annotated[list[Path] | None, typer.Option(help="A tools.jsonl, or skill folders.")] = None,
    queries: Annotated[list[Path] | None, typer.Option(help="JSON Lines, or `query -> skill` lines.")] = None,
    published: Annotated[bool, typer.Option("--published", help="Lay them over the published catalog.")] = False,
    traces: Annotated[bool, typer.Option("--traces", help="Use recorded searches that led to a success.")] = False,
    save: Annotated[Path | None, typer.Option(help="Write the queries that were used, as JSON Lines.")] = None,
    model_name: Annotated[str | None, typer.Option("--model", envvar=_MODEL, help="A name, a folder or none.")] = None,
    chooser: Annotated[str | None, typer.Option(help="Also score this model's choices, as `ask` gets them.")] = None,
    min_hit_at_1: Annotated[float, typer.Option(min=0, max=1, help="Fail below this.")] = 0,
    tenant: Tenant = None,
    as_json: Json = False,
) -> None:
    """Measure how often search finds the right skill. By default: the published skills, and their own queries."""
    from skillcell.contract import SkillcellError
    from skillcell.dispatcher.search import evaluation
    from skillcell.dispatcher.search.cards import Card
    from skillcell.dispatcher.search.cases import Case, read_cases
    from skillcell.home import write_private

    paths = [*(folders or ()), *(catalog or ())]
    listed = admin_list(["search", "catalog"], tenant=tenant)["skills"] if published or not paths else []
    before = [Card.model_validate(one) for one in listed]
    cards = _catalog(paths, before)
    cases = [case for path in queries or () for case in read_cases(path)]
    if traces:
        cases += map(Case.model_validate, admin("GET", ["search", "cases"], tenant=tenant)["cases"])
    if not queries and not traces:
        cases = evaluation.own_cases(cards)
    if not cases:
        hint = "A call must pass on its search's `trace_id`." if traces else "Add `queries`, or give --queries."
        raise SkillcellError("invalid_request", "There are no queries to run.", hint)
    if save:
        write_private(save, "".join(f"{case.model_dump_json()}\n" for case in cases))
    if unknown := sorted({name for case in cases for name in case.expected} - {card.name for card in cards}):
        progress(f"warning: {len(unknown)} expected skills are not in the catalog: {', '.join(unknown[:_ROWS])}.")

    chosen = _model(model_name)
    evaluator = evaluation.Evaluator(chosen)
    outcomes = evaluator.run(cards, cases)
    report = {"skills": len(cards), "model": chosen.name if chosen else None, **evaluation.rates(outcomes)}
    report |= {"unknown_skills": unknown, "confusions": evaluation.confusions(outcomes)}
    if published and paths:
        report["changes"] = evaluation.changes(evaluator.run(before, cases), outcomes)
    if chooser:
        report["chooser"] = _score_chooser(chooser, cards, outcomes)
    show(as_json, report, "\n".join(_report_lines(report)))
    if (report["hit_at_1"] or 0) < min_hit_at_1:
        raise typer.Exit(1)


def _score_chooser(name: str, cards: list["Card"], outcomes: list["QueryResult"]) -> dict[str, Any]:
    from skillcell import limits
    from skillcell.ask import Model, scoring
    from skillcell.contract.listing import SkillInfo

    # The model sees what an agent would see, which leaves out each card's example queries.
    infos = {card.name: SkillInfo(version="", domain="", kind="", **card.model_dump()) for card in cards}
    # An agent is shown the whole of a small catalog, whatever search finds.
    always_shown = list(infos) if len(infos) <= limits.LISTED_SKILLS else []
    trials = (
        (one.case.query, one.case.expected, [infos[name] for name in dict.fromkeys(one.shown + always_shown)])
        for one in outcomes
    )
    return scoring.score(Model(name), trials)


def _hits(rates: dict[str, Any]) -> str:
    return f"hit@1 {rates['hit_at_1']:.3f}, hit@10 {rates['hit_at_10']:.3f}" if rates["queries"] else "no hit rates"


def _report_lines(report: dict[str, Any]) -> Iterator[str]:
    method = report["model"] or "lexical only"
    yield f"{report['queries']} queries, {report['skills']} skills, {method}: {_hits(report)}"
    if report["no_skill_queries"]:
        yield f"Of {report['no_skill_queries']} queries that need no skill, {report['rejected']:.0%} were rejected."
    if confused := report["confusions"][:_ROWS]:
        rows = [(one["count"], one["expected"], one["got"] or "nothing", one["example"][:70]) for one in confused]
        yield "\n" + table([("times", "expected", "came first", "for example"), *rows], "")
    if chooser := report.get("chooser"):
        yield f"\n{chooser['model']} chose right for {chooser['right']:.0%} of {chooser['queries']} queries."
        for one in chooser["wrong"][:_ROWS]:
            wanted = (", ".join(one["expected"]) or "no skill") + ("" if one["shown"] else " (not shown)")
            yield f"  {one['query'][:70]!r}: {', '.join(one['got']) or one['action']}, not {wanted}"
    if changes := report.get("changes"):
        counts = f"{len(changes['fixed'])} fixed, {len(changes['broken'])} broken"
        yield f"\nAgainst the published catalog ({_hits(changes['before'])}): {counts}."
        for one in changes["broken"][:_ROWS]:
            yield f"  {one['query'][:70]!r} now finds {one['got']}, not {', '.join(one['expected']) or 'nothing'}"


@app.command()
def trace(
    trace_id: Annotated[str, typer.Argument(metavar="ID")],
    expected: Annotated[str | None, typer.Option(metavar="SKILL", help="Say why it was not this skill.")] = None,
    tenant: Tenant = None,
    as_json: Json = False,
) -> None:
    """Show what an agent asked, was shown and called, and where a wrong choice came from."""
    found = admin("GET", ["audit", "traces", trace_id], tenant=tenant, expected=expected)
    show(as_json, found, "\n\n".join("\n".join(_step_lines(step)) for step in found["steps"]))


def _step_lines(step: dict[str, Any]) -> Iterator[str]:
    head = f"{step['time'][:19]}Z  {step['agent']}"
    if step["method"]:
        asked = repr(step["query"]) if step["query"] else "(erased, or not for this role)"
        head += f" searched {asked}: {step['verdict']} ({step['method']})"
    yield head
    called = {call["skill"] for call in step["calls"]}
    columns = ("score", "relevance", "lexical", "semantic")
    rows = [
        (
            "*" if one["name"] in called else "",
            f"{one['name']}@{one['version']}",
            *("" if one[column] is None else f"{one[column]:.3f}" for column in columns),
            one["wording"],
            (one["description"] or "")[:60],
        )
        for one in step["candidates"]
    ]
    if rows:
        yield table([("", "shown", *columns, "wording", "description"), *rows], "")
    yield from step["notes"]
    for call in step["calls"]:
        yield f"called {call['skill']}: {call['outcome']} ({call['call_id']})"
    yield f"{step['finding']['cause']}: {step['finding']['text']}"
