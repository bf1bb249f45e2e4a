"""Seeds faults in generated C, one at a time, to see whether verification with its default samples notices."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np

from nncore.errors import Failure, ToolError
from nncore.runtime.harness import build_harness
from nncore.verify.whole import verify

# Each pattern's last group is a number, which the fault changes by one.
FAULTS = {
    "shift": r"(>> |<< |_shr_\w+\(\w+, |_round_\w+\(.*, )(\d+)",
    "offset": r"(\[[^\]\n]* \+ |\b(?:in\d|out) \+ |_AT\(\w+, )(\d+)",
    "padding value": r"(memset\(.*, \(?-?)(\d+)(?=\)?, )",
    "tile edge": r"(for \([^;\n]*; \w+ < )(\d+)",
}
THOROUGH_SAMPLES = 60


def mutants(program, count, seed=0):
    """Up to `count` of each kind, in the layers and the steps."""
    source, rng = program.files["net.c"].decode(), np.random.default_rng(seed)
    start, end = source.index("\nNET_LAYER "), source.index("\nvoid net_init(")
    for kind, pattern in FAULTS.items():
        sites = list(re.compile(pattern).finditer(source, start, end))
        for site in rng.permutation(len(sites))[:count]:
            first, last = sites[site].span(2)
            number = int(source[first:last])
            wrong = number - 1 if kind == "tile edge" and number else number + 1
            line = source[source.rindex("\n", 0, first) : source.index("\n", last)].strip()
            yield (
                kind,
                line,
                replace(program, files={**program.files, "net.c": f"{source[:first]}{wrong}{source[last:]}".encode()}),
            )


def score(graph, program, count, seed=0):
    """Counts each kind's outcomes. A fault that changes no tensor on many more samples is `harmless`."""
    rng = np.random.default_rng(seed + 1)
    thorough = [[_anything(rng, x.type) for x in graph.inputs] for _ in range(THOROUGH_SAMPLES)]
    outcomes, missed = Counter(), []
    for kind, line, mutant in mutants(program, count, seed):
        try:
            with build_harness(mutant, level="-O1") as harness:
                if _caught(graph, harness):
                    outcome = "caught"
                else:
                    batches = (thorough[start : start + 3] for start in range(0, len(thorough), 3))
                    outcome = "missed" if any(_caught(graph, harness, batch) for batch in batches) else "harmless"
        except ToolError:
            continue
        outcomes[kind, outcome] += 1
        missed += [line] * (outcome == "missed")
    return outcomes, missed


def _caught(graph, harness, samples=()):
    try:
        return bool(verify(graph, harness, samples).fault)
    except Failure:
        return True


def _anything(rng, type):
    spread = rng.choice([0.05, 0.3, 1, 3])
    if type.dtype.kind == "f":
        return rng.normal(0, spread * 3, type.fixed).astype(type.dtype)
    limits = np.iinfo(type.dtype)
    values = rng.normal(rng.uniform(limits.min, limits.max), spread * limits.max, type.fixed)
    return values.clip(limits.min, limits.max).astype(type.dtype)
