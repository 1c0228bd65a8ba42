"""The sections of `evaluate` that compare policies."""

from collections.abc import Callable, Mapping
from itertools import chain
from typing import Any

from hedgerank.core.errors import RefusedError
from hedgerank.core.results import Section
from hedgerank.evaluation.policies import lifts, reward
from hedgerank.evaluation.policies.candidates import logged_requests
from hedgerank.evaluation.policies.category_names import CategoryNames
from hedgerank.evaluation.policies.exposure import Exposure, categories
from hedgerank.evaluation.policies.plan import Plan
from hedgerank.evaluation.policies.position_based import PositionBasedEstimator
from hedgerank.evaluation.policies.reranking import Placement, Places, Reranker
from hedgerank.evaluation.sampling import UserSample
from hedgerank.scoring.scorer import Scorer


def compare_policies(scorer: Scorer, log: Any, plan: Plan, threads: int) -> dict[str, Section]:
    """What each policy in the plan would show and earn on a log's requests, in bounded memory."""
    config, plan = scorer.config, plan.completed(scorer.config)
    deciders = plan.deciders(scorer)
    requests = logged_requests(scorer, log, plan, deciders.values())
    features = [name for name in (plan.length, plan.category) if name]
    reranker = Reranker(
        requests, deciders.values(), features=features, top=plan.top, threads=threads
    )
    blocks = reranker.blocks()
    first, top = next(blocks), 0
    exposure = Exposure(config, plan, first.inputs)
    places, placements = UserSample[Places](), {name: UserSample[Placement]() for name in deciders}
    for block in chain([first], blocks):
        rankings = {name: block.rank(decider) for name, decider in deciders.items()}
        exposure.add(block.inputs, {name: block.top_of(each) for name, each in rankings.items()})
        places.add(block.places, units := block.places.logged.unit)
        for name, ranking in rankings.items():
            placements[name].add(block.placement(ranking), units)
        top = max(top, int(block.top.max()))

    halves = requests.only_shown and not plan.top
    which = f"The better half, up to {top} places," if halves else f"The top {top}"
    about = [f"{which} of {reranker.ranked:,} requests, ranked again.", *reranker.notes()]
    names = None
    if plan.category:
        keys = categories(first.inputs[plan.category])
        names = CategoryNames(config, plan.category, requests.sources, keys, first.items)
    placed = {name: sample.table() for name, sample in placements.items()}
    return _estimates(scorer, plan, reranker, places.table(), placed) | {
        "policy.exposure": exposure.section(list(deciders), about, names)
    }


def _estimates(
    scorer: Scorer, plan: Plan, reranker: Reranker, places: Places, placed: Mapping[str, Placement]
) -> dict[str, Section]:
    kinds, name = scorer.config.kinds, str(plan.reward)

    def attempt(title: str, section: Callable[[], Section], *, expected: bool) -> Section:
        try:
            reranker.require_sound(places)
            return section()
        except RefusedError as refusal:
            reason = [f"No reward is estimated. {refusal}"]
            return Section(title=title, findings=reason, warnings=reason if expected else [])

    sections = {}
    if len(placed) > 1:
        sections["policy.lift"] = attempt(
            lifts.TITLE,
            lambda: lifts.lift_section(PositionBasedEstimator(places, kinds), placed),
            expected=True,
        )
    sections["policy.reward"] = attempt(
        reward.TITLE,
        lambda: reward.reward_section(places, placed, name, kinds.get(name)),
        expected=not sections,
    )
    return sections
