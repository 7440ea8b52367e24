"""Prints the semantic cache's hits and false hits, with all-MiniLM-L6-v2 and the bundled guards."""

import argparse
import math
import os
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import minilm

HERE = Path(__file__).parent
TUNING = HERE / "tuning.tsv"
DEFAULT_THRESHOLD = 0.95
THRESHOLDS = (0.80, 0.85, 0.90, 0.93, DEFAULT_THRESHOLD, 0.97, 0.99)
LABELS = {"same": True, "different": False}


@dataclass
class Pair:
    is_same: bool
    kind: str
    stored: str
    asked: str
    similarity: float = 0
    refusal: str | None = None

    def is_served(self, threshold=DEFAULT_THRESHOLD, guarded=True):
        return self.similarity >= threshold and not (guarded and self.refusal)


def read_pairs(path):
    pairs = []
    for number, line in enumerate(path.read_text("utf-8-sig").split("\n"), 1):
        fields = [field.strip() for field in line.split("\t")]
        fields[0] = fields[0].lower()
        if not line.strip() or line.startswith("#") or fields[0] == "label":
            continue
        if len(fields) != 4 or not all(fields) or fields[0] not in LABELS:
            raise ValueError(
                f"line {number} needs 'same' or 'different', a kind and two questions, with tabs"
            )
        pairs.append(Pair(LABELS[fields[0]], *fields[1:]))
    return pairs


def without_tuning_pairs(pairs):
    def questions(pair):
        return frozenset((pair.stored.lower(), pair.asked.lower()))

    seen = {questions(pair) for pair in read_pairs(TUNING)}
    unseen = [pair for pair in pairs if questions(pair) not in seen]
    print(f"Left out: {len(pairs) - len(unseen)} pairs that are also in the tuning set")
    return unseen


def judge(pairs):
    model = minilm.Model()
    refusals = subprocess.check_output(
        [os.environ["PERIGEE_BIN"], "lua", HERE / "refusals.lua"],
        input="".join(f"{pair.stored}\t{pair.asked}\n" for pair in pairs),
        encoding="utf-8",
    )
    for pair, refusal in zip(pairs, refusals.split(), strict=True):
        pair.similarity = float(model.embed(pair.stored)[0] @ model.embed(pair.asked)[0])
        pair.refusal = None if refusal == "-" else refusal


def share(count, total):
    return f"{count} ({count / total:.1%})"


def with_interval(count, total):
    """With Wilson's 95% score interval."""
    if total == 0:
        return "none"
    z = 1.96
    middle = (count + z * z / 2) / (total + z * z)
    reach = z * math.sqrt(count * (total - count) / total + z * z / 4) / (total + z * z)
    low, high = max(0, middle - reach), middle + reach
    return f"{count} of {total}, {count / total:.1%} ({low:.1%} to {high:.1%})"


def print_table(heads, rows):
    print("\n| " + " | ".join(heads) + " |\n" + "|---" * len(heads) + "|")
    for row in rows:
        print("| " + " | ".join(str(cell).replace("|", "\\|") for cell in row) + " |")


def served(pairs, threshold=DEFAULT_THRESHOLD, guarded=True):
    return sum(pair.is_served(threshold, guarded) for pair in pairs)


def print_rates(same, different):
    def rates(guarded):
        hits, false = served(same, guarded=guarded), served(different, guarded=guarded)
        counts = (hits, len(same)), (false, len(different)), (false, hits + false)
        return [with_interval(*count) for count in counts]

    print_table(
        [f"At {DEFAULT_THRESHOLD}", "Hits", "False hits", "Wrong among the answers served"],
        [["with the guards", *rates(True)], ["without", *rates(False)]],
    )
    columns = [(group, guarded) for guarded in (True, False) for group in (same, different)]
    print_table(
        ["Threshold", "Hits", "False hits", "Hits, no guards", "False hits, no guards"],
        [
            [f"{t:.2f}", *(share(served(group, t, on), len(group)) for group, on in columns)]
            for t in THRESHOLDS
        ],
    )


def print_kinds(title, pairs):
    kinds = {}
    for pair in pairs:
        kinds.setdefault(pair.kind, []).append(pair)
    print_table(
        [title, "Pairs", "Served", "Served, no guards"],
        [[k, len(p), served(p), served(p, guarded=False)] for k, p in sorted(kinds.items())],
    )


def print_refusals(pairs):
    near = [pair for pair in pairs if pair.refusal and pair.is_served(guarded=False)]
    counts = Counter((pair.refusal, pair.is_same) for pair in near)
    print_table(
        ["Reason", "False hits stopped", "Hits lost"],
        [[r, counts[r, False], counts[r, True]] for r in sorted({pair.refusal for pair in near})],
    )


def print_pairs(title, pairs):
    print_table(
        [title, "Asked", "Similarity", "Refusal"],
        [
            [pair.stored, pair.asked, f"{pair.similarity:.3f}", pair.refusal or ""]
            for pair in sorted(pairs, key=lambda pair: -pair.similarity)
        ],
    )


def main():
    parser = argparse.ArgumentParser(prog="bench/questions.sh", description=__doc__)
    parser.add_argument(
        "pairs",
        nargs="?",
        type=Path,
        default=HERE / "held_out.tsv",
        help="lines of 'same' or 'different', a kind and two questions, with tabs between",
    )
    parser.add_argument("--lost", action="store_true", help="list the paraphrases that are refused")
    arguments = parser.parse_args()
    try:
        pairs = read_pairs(arguments.pairs)
        if not arguments.pairs.samefile(TUNING):
            pairs = without_tuning_pairs(pairs)
        if len({pair.is_same for pair in pairs}) < 2:
            raise ValueError("it needs pairs of both labels")
        judge(pairs)
    except (OSError, ValueError) as problem:
        sys.exit(f"error: {arguments.pairs}: {problem}")

    same = [pair for pair in pairs if pair.is_same]
    different = [pair for pair in pairs if not pair.is_same]
    print(f"{len(same)} paraphrases and {len(different)} near misses")
    print_rates(same, different)
    print_kinds("Paraphrase", same)
    print_kinds("Near miss", different)
    print_refusals(pairs)
    print_pairs("Near miss that the guards pass", [pair for pair in different if not pair.refusal])
    if arguments.lost:
        print_pairs("Paraphrase that they refuse", [pair for pair in same if pair.refusal])


if __name__ == "__main__":
    main()
