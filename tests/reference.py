"""The slow, plain answer in exact fractions: try every threshold on every row."""

import math
from fractions import Fraction
from itertools import combinations_with_replacement


def exact(number):
    """The decimal that was written, so that 0.85 is 17/20."""
    return Fraction(str(number))


def metrics(rows, threshold):
    """`rows` are (score, right, weight). An undefined metric is None."""
    total = sum(exact(weight) for _, _, weight in rows)

    def share(acted, right):
        return sum(exact(w) for s, r, w in rows if (s >= threshold) == acted and bool(r) == right) / total

    def ratio(top, bottom):
        return top / bottom if bottom else None

    tp, fp, tn, fn = share(True, True), share(True, False), share(False, False), share(False, True)
    precision, recall, fpr = ratio(tp, tp + fp), ratio(tp, tp + fn), ratio(fp, fp + tn)
    margins = (tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)
    covariance = tp * tn - fp * fn
    return {
        "tp": tp,
        "fp": fp,
        "tn": tn,
        "fn": fn,
        "act_rate": tp + fp,
        "correct_rate": tp,
        "wrong_rate": fp,
        "precision": precision,
        "recall": recall,
        "specificity": ratio(tn, fp + tn),
        "fpr": fpr,
        "npv": ratio(tn, tn + fn),
        "accuracy": tp + tn,
        "youden": None if recall is None or fpr is None else recall - fpr,
        # Its signed square, which has the same order and needs no root.
        "mcc": covariance * abs(covariance) / margins if margins else 0,
        "f1": ratio(2 * tp, 2 * tp + fp + fn),
        "answer_f1": 2 * precision * tp / (precision + tp) if tp else 0,
        "tp - 20*fn - fp": tp - 20 * fn - fp,
        "tp * tn": tp * tn,
    }


def best(rows, objective):
    """The status and threshold for rewards or maximize, with constraints. None if nothing is defined."""
    rows = [row for row in rows if row[2]]
    bounds = [(name, exact(bound), 1) for name, bound in objective.get("at_least", {}).items()]
    bounds += [(name, exact(bound), -1) for name, bound in objective.get("at_most", {}).items()]
    rewards = {name: exact(reward) for name, reward in objective.get("rewards", {}).items()}
    if not bounds and rewards and min(rewards["right"], rewards["wrong"]) >= rewards["ignored"]:
        return "always", -math.inf
    if not bounds and objective.get("maximize") in ("tp", "fp", "act_rate", "correct_rate", "wrong_rate", "recall"):
        return "always", -math.inf
    candidates, feasible = [], False
    for threshold in [math.inf, *sorted({score for score, _, _ in rows}, reverse=True)]:
        found = metrics(rows, threshold)
        held = [None if found[name] is None else sign * (found[name] - bound) >= 0 for name, bound, sign in bounds]
        feasible |= all(held)
        if all(held) or (threshold == math.inf and False not in held):
            if rewards:
                ignored = found["tn"] + found["fn"]
                value = rewards["right"] * found["tp"] + rewards["wrong"] * found["fp"] + rewards["ignored"] * ignored
            else:
                value = found[objective["maximize"]]
            if value is not None:
                candidates.append((value, threshold))
    if not feasible:
        return "infeasible", math.inf
    if not candidates:
        return None
    threshold = max(candidates)[1]
    return "never" if threshold == math.inf else "ok", threshold


def best_actions(scores, rewards, max_act_rate=1):
    """`rewards[row][action]`. The best total and its thresholds; the last acts least, then the one before."""
    found = []
    for thresholds in combinations_with_replacement(
        [math.inf, *sorted(set(scores), reverse=True)], len(rewards[0]) - 1
    ):
        if sum(score >= thresholds[-1] for score in scores) <= exact(max_act_rate) * len(scores):
            taken = (row[sum(score < t for t in thresholds)] for score, row in zip(scores, rewards, strict=True))
            found.append((sum(map(exact, taken)), thresholds[::-1]))
    total, thresholds = max(found)
    return total, list(thresholds[::-1])
