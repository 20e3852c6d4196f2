"""How often differences in answers are found, and invented: python -m benchmarks.differences SAMPLES [RUNS] [SEED]

SAMPLES holds llm-drift/primes.csv, from Chen, Zaharia and Zou (arXiv:2307.09009), and banking77/test.csv, from
Casanueva and others (arXiv:2003.04807).
"""

import csv
import random
import sys
import time
from collections import defaultdict
from pathlib import Path

from msgspec.structs import replace

from verdict.domain.drift.answers import AnswerText
from verdict.domain.drift.differences import answer_differences

PHRASES = (
    "I hope this helps!",
    "Please double-check this result.",
    "As an AI language model, I may be wrong.",
)


def rows(path):
    with path.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def halves(chance, answers):
    shuffled = chance.sample(answers, len(answers))
    return shuffled[::2], shuffled[1::2]


def planted(chance, answers):
    """Whether a phrase is named that a tenth of the current answers have, between any two of their lines."""
    phrase = chance.choice(PHRASES)

    def with_phrase(answer):
        lines = answer.text.split("\n")
        lines.insert(chance.randint(0, len(lines)), phrase)
        return replace(answer, text="\n".join(lines))

    before, after = halves(chance, answers)
    chosen = set(chance.sample(range(len(after)), len(after) // 10))
    after = [with_phrase(each) if at in chosen else each for at, each in enumerate(after)]
    return any(phrase[:-1] in each.description for each in answer_differences(before, after))


def other_topics(chance, questions, change=""):
    """Real questions, each topic with an answer of its own. Three topics grow from 4% to 40% of the traffic."""
    topics = sorted({each["category"] for each in questions})
    replies = {topic: f"See help page {topic.title().replace('_', '')} for that." for topic in topics}
    grown = set(chance.sample(topics, 3))
    before, after = halves(chance, questions)
    rising = [each for each in after if each["category"] in grown]
    after = chance.sample(after, 2 * len(rising) - 20) + rising
    return answer_differences(
        *(
            [
                AnswerText(
                    f"{opening}{name}{at}", each["text"], opening * (at % 2) + replies[each["category"]]
                )
                for at, each in enumerate(side)
            ]
            for name, side, opening in (("a", before[:1000], ""), ("b", after, change))
        )
    )


def main(samples, runs=200, seed=2000):
    versions = defaultdict(list)
    for at, row in enumerate(rows(samples / "llm-drift/primes.csv")):
        versions[row["model"]].append(AnswerText(str(at), row["query"], row["answer"]))
    march, june = (versions[model] for model in sorted(versions))
    questions = rows(samples / "banking77/test.csv")
    began = time.process_time()
    for each in answer_differences(march, june):
        print("March to June:", each.description)
    print(f"That took {time.process_time() - began:.1f} s of CPU")
    for name, trial in {
        "Halves of March with a difference": lambda chance: answer_differences(*halves(chance, march)),
        "Halves of June with a difference": lambda chance: answer_differences(*halves(chance, june)),
        "A phrase planted in a tenth of 500 of March's, named": lambda chance: planted(chance, march),
        "Other topics, same answers, with a difference": lambda chance: other_topics(chance, questions),
        "Other topics and a new opening, named": lambda chance: any(
            "Certainly" in each.description for each in other_topics(chance, questions, "Certainly! ")
        ),
    }.items():
        tries = runs // (2 if name.startswith("Halves") else 8)
        found = sum(bool(trial(random.Random(seed + run))) for run in range(tries))
        print(f"{name}: {found} of {tries}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
