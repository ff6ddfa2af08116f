"""How often search finds the right tool in public data sets. `ROUTING_DATA` names their folder; no stack is used."""

import os
from pathlib import Path

from benchmarks.measure import print_table
from skillcell.dispatcher.search import model
from skillcell.dispatcher.search.cases import read_cards, read_cases
from skillcell.dispatcher.search.evaluation import Evaluator, rates

SETS = {
    "ToolE": "toole/tools.jsonl",
    "ToolE with example queries": "toole/tools-with-queries.jsonl",
    "BFCL live": "bfcl-live/tools.jsonl",
    "ACEBench": "acebench-zh/tools.jsonl",
}


def _shares(*values):
    return " / ".join(f"{value:.3f}" for value in values)


def run(_stack=None):
    if not (folder := os.environ.get("ROUTING_DATA")):
        print("\nrouting: set ROUTING_DATA to the folder of data sets that docs/search.md describes.")
        return
    evaluators = {"lexical": Evaluator(None), "hybrid": Evaluator(model.load(None))}
    hits, rejections = [], []
    for title, path in SETS.items():
        tools = Path(folder, path)
        cards, cases = read_cards(tools), read_cases(tools.with_name("queries.jsonl"))
        idle = tools.with_name("no-tool.jsonl")
        for method, evaluator in evaluators.items():
            real = evaluator.run(cards, cases)
            found = rates(real)
            shares = (
                _shares(found["hit_at_1"], found["hit_at_10"]),
                _shares(found["kept"]),
                _shares(found["ambiguous"]),
            )
            hits.append((title, method, len(cards), len(cases), *shares))
            if idle.exists():
                others = evaluator.run(cards, read_cases(idle))
                threshold = sorted(one.confidence for one in real)[len(real) // 20]
                swept = sum(one.confidence < threshold for one in others)
                shipped = sum(one.verdict == "none" for one in others)
                rejections.append((title, method, f"{swept} of {len(others)}", f"{shipped} of {len(others)}"))
    print_table(("set", "method", "tools", "queries", "hit@1 / hit@10", "kept", "ambiguous"), hits)
    print_table(("set", "method", "no-tool queries rejected, 95% of real ones kept", "as shipped"), rejections)


if __name__ == "__main__":
    run()
