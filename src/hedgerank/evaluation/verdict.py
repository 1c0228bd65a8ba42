"""What `evaluate` opens with: whether the model beats its baselines, and what needs attention."""

from collections.abc import Mapping, Sequence

from hedgerank.core.results import Headline, Section, Verdict
from hedgerank.evaluation.baselines import FROZEN, Contrast, leading
from hedgerank.evaluation.ordering import METRICS

_MOST_FIGURES = 6
RELATIONS = {
    "better": ("better", "than"),
    "worse": ("worse", "than"),
    "unclear": ("not clearly different", "from"),
}


def verdict_of(contrasts: Sequence[Contrast], sections: Mapping[str, Section]) -> Verdict:
    """The first task against its baselines, then the other tasks as far as there is room."""
    warnings = list(
        dict.fromkeys(each for section in sections.values() for each in section.warnings)
    )
    findings = [each for section in sections.values() for each in section.findings]
    compared = "".join(f" {section.summary}" for section in sections.values() if section.summary)
    if not contrasts:
        first = sections["tasks"].findings if "tasks" in sections else findings
        alone = " There is no baseline: name a column with `--baseline`." * ("tasks" in sections)
        return Verdict(summary=f"{''.join(first[:1])}{alone}{compared}", warnings=warnings)
    first_task, *others = dict.fromkeys(each.task for each in contrasts)
    lead = leading(contrasts, first_task)
    shown = [
        _strongest([each for each in contrasts if (each.task, each.metric) == (first_task, metric)])
        for metric in dict.fromkeys(each.metric for each in contrasts if each.task == first_task)
    ]
    shown += [each for each in lead if each.baseline == FROZEN and each not in shown]
    shown += [_strongest(leading(contrasts, task)) for task in others]
    figures = [
        Headline(
            label=f"{each.task}, {METRICS[each.metric]}",
            value=f"{each.of_model:.3f}",
            against=f"{each.gap} against {each.baseline}",
            outcome=each.outcome,
        )
        for each in shown[:_MOST_FIGURES]
    ]
    summary = _summary([each for each in contrasts if each.task == first_task])
    return Verdict(summary=summary + compared, figures=figures, warnings=warnings)


def _strongest(contrasts: Sequence[Contrast]) -> Contrast:
    """The one with the best baseline. The model's own frozen state counts only if it is alone."""
    return max(contrasts, key=lambda each: (each.baseline != FROZEN, each.of_baseline))


def _summary(contrasts: Sequence[Contrast]) -> str:
    """How one task compares with each baseline. Metrics are named only where they disagree."""
    # What a live state adds to the AUC is mostly the user's mood, which reorders nothing.
    telling = [each for each in contrasts if (each.baseline, each.metric) != (FROZEN, "auc")]
    telling = [each for each in telling if not each.difference.note] or list(contrasts)
    clauses = []
    for baseline in dict.fromkeys(each.baseline for each in telling):
        own = [each for each in telling if each.baseline == baseline]
        groups = {
            outcome: " and ".join(METRICS[each.metric] for each in own if each.outcome == outcome)
            for outcome in RELATIONS
        }
        (first, metrics), *others = (each for each in groups.items() if each[1])
        rest = "".join(f", but {RELATIONS[outcome][0]} in {names}" for outcome, names in others)
        clause = f"{' '.join(RELATIONS[first])} {baseline}"
        clauses.append(f"{clause} in {metrics}{rest}" if others else clause)
    return f"On {contrasts[0].task}, the model is {'. It is '.join(clauses)}."
