"""How well prompt versions are found: python -m benchmarks.prompts [WEEKS [FIRST_SEED]]"""

import argparse
from collections import Counter, defaultdict
from itertools import cycle, product

from benchmarks.prompt_traffic import EDITS, ROLLOUTS, week
from verdict.domain.prompts.families import PromptCall
from verdict.domain.prompts.finder import BLOCK_CALLS, MOST_TEMPLATES, current_ids, find
from verdict.domain.prompts.template import text_of
from verdict.domain.traces.model import unit_of


def versions_of(traces, templates=None):
    """Each call's version by its ID, read in blocks as a store reads them. `traces` are in order of time."""
    steps, found = defaultdict(list), {}
    for trace in traces:
        steps[trace.service_name or "", trace.step or ""].append(trace)
    for scope, own in steps.items():
        calls = [PromptCall(at, at, unit_of(each), text_of(each)) for at, each in enumerate(own)]
        known, waiting, matches = [], [], {}
        for first in range(0, len(calls) + 1, BLOCK_CALLS):
            block = calls[first : first + BLOCK_CALLS]
            result = find(scope, known[-MOST_TEMPLATES:], waiting + block, is_last=len(block) < BLOCK_CALLS)
            known, waiting = known + result.templates, result.waiting
            matches |= result.matches
        ids = current_ids(known)
        found |= {own[row].trace_id: ids[each.version_id] for row, each in matches.items()}
        if templates is not None:
            templates += known
    return found


def outcome(made):
    """How many versions were found beyond one for each prompt, and the share of calls on the right side of the edit."""
    found = versions_of(made.traces)
    extra = len(set(found.values())) - made.prompts
    if not made.edited:
        return extra, len(found) / len(made.traces)
    ((version, _),) = Counter(map(found.get, made.edited)).most_common(1)
    theirs = {trace_id for trace_id, each in found.items() if each == version}
    return extra, len(theirs & made.edited) / len(theirs | made.edited)


def accuracy(weeks, first_seed):
    seeds = range(first_seed, first_seed + weeks)
    results, quiet = defaultdict(list), []
    for seed, (rollout, edit) in zip(seeds, cycle(product(ROLLOUTS, EDITS))):
        made = week(seed, edit, rollout)
        extra, overlap = outcome(made)
        is_right = extra == 1 and overlap >= 0.8
        for row in (edit, rollout, "all edits"):
            results[row].append(is_right)
        if not is_right:
            print(f"  missed: {made.description}: {extra} new, {overlap:.0%} of calls right")
        quiet.append(outcome(week(seed)))
        if len(quiet) % 8 == 0:
            found, invented = sum(results["all edits"]), sum(extra > 0 for extra, _ in quiet)
            print(f"  after {len(quiet)} weeks of each kind: {found} found, {invented} invented")
    for row in (*EDITS, *ROLLOUTS, "all edits"):
        print(f"{row:10} exactly one new version in {sum(results[row])} of {len(results[row])}")
    print(
        "invented in unchanged weeks:",
        [seed for seed, (extra, _) in zip(seeds, quiet, strict=True) if extra > 0],
    )
    print(
        "prompts taken for one:", [seed for seed, (extra, _) in zip(seeds, quiet, strict=True) if extra < 0]
    )
    print(f"of {weeks} weeks; calls with a version: {sum(share for _, share in quiet) / weeks:.2%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weeks", nargs="?", type=int, default=256)
    parser.add_argument("first_seed", nargs="?", type=int, default=10_000)
    arguments = parser.parse_args()
    accuracy(arguments.weeks, arguments.first_seed)
