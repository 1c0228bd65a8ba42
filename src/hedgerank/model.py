"""The Python interface: fit, load, and the model that they give."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from hedgerank.cluster.connection import Cluster
from hedgerank.cluster.delegate import RayDelegate
from hedgerank.config import Config
from hedgerank.core.errors import ConfigError, DataError
from hedgerank.core.parallel import thread_count
from hedgerank.core.results import Report
from hedgerank.core.schema import Settings
from hedgerank.features.observed import observed_rows
from hedgerank.features.reading import open_rows
from hedgerank.features.values import parse_time
from hedgerank.io.frames import is_frame, like, to_polars
from hedgerank.io.sources import Source
from hedgerank.io.writing import write_table
from hedgerank.policy.policy import Policy
from hedgerank.scoring.batch import rank_sources, score_sources
from hedgerank.scoring.folder import Folder
from hedgerank.scoring.ranking import Decider, check_top
from hedgerank.scoring.recommending import TOP, Recommender
from hedgerank.scoring.retirement import with_retired
from hedgerank.scoring.scorer import Scorer
from hedgerank.scoring.snapshot import Snapshot
from hedgerank.scoring.user_batches import recommend_sources

if TYPE_CHECKING:
    from hedgerank.evaluation.policies.plan import Policies
    from hedgerank.evaluation.tuning.tune import Tuning
    from hedgerank.training.intake import Redelivered
    from hedgerank.training.request import Learned, TrainingRequest

Data = Any  # a Polars, pandas or Arrow frame; a path, glob or folder; or a list of these
Place = str | os.PathLike[str]

_TABLE_FILE = re.compile(r"\.(csv|tsv|jsonl|ndjson|parquet|pq)(\.gz)?$", re.IGNORECASE)


def fit(
    config: Settings,
    log: Data = None,
    *,
    users: Data = None,
    items: Data = None,
    candidates: Data = None,
    holdout: str | float | None = None,
    baseline: str | Sequence[str] = (),
    force: bool = False,
    threads: int | None = None,
    device: str = "cpu",
    ray: str | None = None,
    workers: int | None = None,
) -> Model:
    """Train a model.

    Args:
        config: A TOML file or a dict. Data that is given here replaces its paths.
        log: Files, frames or the server's log.
        users: A table of the users' attributes.
        items: A table of the items' attributes.
        candidates: Rows that were ranked, with no outcomes.
        holdout: Evaluate on the end of the log before learning it: a time such as "3d", or a share
            such as 0.2. The model's `evaluation` is the report.
        baseline: With `holdout`, columns or expressions to compare the model's order with.
        force: Keep features of users or items that seem to be computed from the log's own labels.
        threads: By default, one for each core.
        device: "cpu" or "cuda".
        ray: The address of a running Ray cluster on which to train.
        workers: How many processes there share the training.

    Raises:
        ConfigError: If the config is wrong.
        DataError: If a file cannot be read as the config says.
        RefusedError: If the data is well formed, but would give a misleading model.

    Example:
        >>> import hedgerank
        >>> from hedgerank.simulation import VideoPlatform
        >>> world = VideoPlatform(users=200, items=100)
        >>> config = {
        ...     "log": {"time": "time_ms", "user": "user_id", "item": "video_id"},
        ...     "tasks": {"click": {"label": "is_click"}},
        ... }
        >>> model = hedgerank.fit(config, world.log(3))
        >>> model.learned.periods
        3
    """
    from hedgerank.training.request import TrainingRequest

    parsed = Config.read(config)
    if log is None and not parsed.log.path:
        raise ConfigError("There is no log to learn from. Set `path` in [log], or pass `log`.")
    request = TrainingRequest(
        tables={"user": users, "item": items},
        force=force,
        threads=threads,
        device=device,
        delegate=RayDelegate.named(ray, workers, threads, device),
    )
    log = parsed.log.path if log is None else log
    candidates = (parsed.log.candidates or None) if candidates is None else candidates
    if holdout is None and baseline:
        raise ConfigError("A baseline is compared on a holdout. Give one, such as 3d or 20%.")
    return _learn(parsed, None, request, log, candidates, holdout=holdout, baseline=baseline)


def load(folder: Place) -> Model:
    """Open the current version of a saved model. Scoring with it does not import torch.

    Args:
        folder: What `Model.save` or `hedgerank fit` wrote.

    Raises:
        ModelError: If the folder holds no model, a damaged one, or one of a newer format.
    """
    model = Model(Folder(folder).load())
    model._saved[Path(folder).resolve()] = model.version
    return model


def rollback(folder: Place) -> str:
    """Make the previous version of a saved model the current one, and return its name.

    Args:
        folder: The model's. It keeps one version besides the current one.
    """
    return Folder(folder).rollback()


class Model:
    """A trained ranker with its signals and policy, as `fit` and `load` give it.

    Threads may score with one model at once. The examples of the methods go on from that of `fit`.

    Attributes:
        learned: What the last `fit` or `update` in this process did.
        evaluation: The report on the holdout of a `fit` in this process.
    """

    def __init__(
        self, snapshot: Snapshot, learned: Learned | None = None, evaluation: Report | None = None
    ) -> None:
        self.scorer = Scorer(snapshot)
        self.learned = learned
        self.evaluation = evaluation
        self._saved: dict[Path, str] = {}  # the version that each folder had from, or gave, it
        self._last_decider: tuple[str, Decider] | None = None  # compiling a policy takes a while

    def __repr__(self) -> str:
        return f"<hedgerank.Model {self.version}: {', '.join(self.scorer.columns)}>"

    @property
    def version(self) -> str:
        """The number of updates so far, and a digest of what was learned."""
        return self.scorer.snapshot.version

    @property
    def config(self) -> Config:
        """The config that the model was fitted with."""
        return self.scorer.config

    def update(
        self,
        log: Data = None,
        *,
        users: Data = None,
        items: Data = None,
        candidates: Data = None,
        redelivered: Redelivered = "refuse",
        force: bool = False,
        wait_minutes: float | None = None,
        threads: int | None = None,
        device: str = "cpu",
        ray: str | None = None,
        workers: int | None = None,
    ) -> Learned:
        """Learn on from more of the log. If it fails or is refused, the model is as it was.

        Rows that were learned before are skipped, so it is safe to give the whole log again. What
        `observe` was given is forgotten: it goes on counting only if it is in the log.

        Args:
            log: Files, frames or the server's log.
            users: A newer table of the users' attributes.
            items: A newer table of the items' attributes.
            candidates: Rows that were ranked, with no outcomes.
            redelivered: What to do with a period that comes again with changes: "refuse", "skip"
                or "learn".
            force: Accept rows or a table that look broken.
            wait_minutes: Learn the server's requests from this age, though feedback may still come.
            threads: By default, one for each core.
            device: "cpu" or "cuda".
            ray: The address of a running Ray cluster on which to train.
            workers: How many processes there share the training.

        Example:
            >>> day = world.log(1)
            >>> model.update(day).rows == len(day)
            True
            >>> model.update(day).rows
            0
        """
        from hedgerank.training.request import TrainingRequest

        if redelivered not in ("refuse", "skip", "learn"):
            raise ConfigError(
                f'redelivered must be "refuse", "skip" or "learn", not {redelivered!r}.'
            )
        request = TrainingRequest(
            tables={"user": users, "item": items},
            redelivered=redelivered,
            force=force,
            threads=threads,
            device=device,
            delegate=RayDelegate.named(ray, workers, threads, device),
        )
        after = _learn(self.config, self.scorer.snapshot, request, log, candidates, wait_minutes)
        assert after.learned is not None
        self._use(after.scorer)
        self.learned = after.learned
        return self.learned

    def observe(self, rows: Data) -> None:
        """Let outcomes count in the very next score, without training.

        They move the counters and the posteriors, in memory only: `save` and `export` leave them
        out, and `update` with the same rows counts them once. If a row is malformed, none counts.

        Args:
            rows: Shaped like the log's, as a list of dicts, a frame or a file. Only the ids are
                needed. A row with no label was shown, and its outcome is pending. A row with no
                time counts as of the newest time that the model has seen.

        Example:
            >>> model.observe([{"user_id": 7, "video_id": 12, "is_click": 1}])
        """
        for events in observed_rows(self.scorer.encoder.parser, rows):
            self.scorer.observe(events)

    def save(self, folder: Place) -> None:
        """Save as a folder's current version, atomically. The one before it is kept.

        Args:
            folder: A new folder, or one that holds a model. A server that watches it reloads.
        """
        path = Path(folder).resolve()
        Folder(folder).save(self.scorer.snapshot, replacing=self._saved.get(path))
        self._saved[path] = self.version

    def score(
        self,
        rows: Data,
        *,
        out: Place | None = None,
        threads: int | None = None,
        ray: str | None = None,
        workers: int | None = None,
    ) -> Any:
        """Every row, in order, with the signal columns, as a frame of the kind that came in.

        Args:
            rows: A frame or files with the model's features. What describes a user or an item may
                be left out.
            out: A file to write in bounded memory, in place of returning a frame.
            threads: By default, one for each core.
            ray: The address of a running Ray cluster on which to score.
            workers: How many processes there share the work.

        Example:
            >>> model.score(world.requests())["click"].is_between(0, 1).all()
            True
        """
        sources = _spared(open_rows(self.config, rows), out)
        if cluster := Cluster.named(ray, workers, threads):
            from hedgerank.cluster.scoring import score_on

            chunks = score_on(cluster, self.scorer, sources)
        else:
            chunks = score_sources(self.scorer, sources, thread_count(threads))
        if out is not None:
            return write_table(chunks, out)
        return like(pl.concat(chunks, how="diagonal_relaxed"), rows)

    def rank(
        self,
        candidates: Data | Sequence[Any],
        *,
        user: Any = None,
        context: Mapping[str, Any] | None = None,
        time: Any = None,
        top: int | None = None,
        explain: bool = False,
        policy: Settings | Policy | None = None,
        out: Place | None = None,
        threads: int | None = None,
    ) -> Any:
        """Order candidates by the policy, best first, without those that it drops.

        Args:
            candidates: A list of item ids or dicts, which is one request. Or a frame or a file,
                whose requests are told apart by the request column or else by the user.
            user: The user's id, or None.
            context: The fields that the candidates share.
            time: When a `[live]` model ranks, spelled as in the log. A frame's own times come
                first. With neither, it is the newest time that the model has seen.
            top: How many to keep of each request.
            explain: Also give each item's signals, and the parts of its score.
            policy: In place of the model's own.
            out: For a frame or a file: a file to write in bounded memory.
            threads: By default, one for each core.

        Returns:
            For a list, a list of `{"item", "score"}`. Otherwise a frame with `score` and `rank`.

        Example:
            >>> keep_off = {"value": {"click": 1}, "steps": [{"do": "drop", "where": "stock = 0"}]}
            >>> offered = [{"video_id": 12, "stock": 0}, {"video_id": 40, "stock": 3}]
            >>> [each["item"] for each in model.rank(offered, user=7, policy=keep_off)]
            [40]
        """
        check_top(top)
        if candidates is None or isinstance(candidates, Mapping):
            raise DataError("Give the candidates as a list of ids or dicts, a frame, or a file.")
        decider = self._decider if policy is None else self.decider(policy)
        if _is_request(candidates, alone=user is None and not context):
            if out is not None:
                raise ConfigError("`out` is for a frame or a file of candidates, not for a list.")
            items = candidates if isinstance(candidates, list) else list(candidates)
            if not items:
                return []
            return decider.answer(user, items, context, time=time).listed(top, explain=explain)
        if time is not None and self.config.log.time:
            context = {self.config.log.time: time, **(context or {})}
        sources = open_rows(self.config, self._with_shared(candidates, user, context))
        ranked = rank_sources(
            decider,
            _spared(sources, out),
            top=top,
            explain=explain,
            threads=thread_count(threads),
            bounded=out is not None,
        )
        if out is not None:
            return write_table(ranked, out)
        return like(pl.concat(ranked), candidates, keep_index=False)

    def recommend(
        self,
        user: Any = None,
        *,
        top: int = TOP,
        recent: Sequence[Any] = (),
        exclude: Sequence[Any] = (),
        context: Mapping[str, Any] | None = None,
        time: Any = None,
        explain: bool = False,
        policy: Settings | Policy | None = None,
    ) -> list[dict[str, Any]]:
        """The best items of the whole catalogue for one user, as a list of `{"item", "score"}`.

        A user of whom nothing is known gets what is popular now. The scores of a model of events
        order the items, and are not probabilities of a click.

        Args:
            user: The user's id, or None.
            top: How many items, up to 1,000. There are fewer if the catalogue has no more.
            recent: Items that the user has just had besides those that the model knows of, oldest
                first. They count for this call alone.
            exclude: Items to leave out.
            context: The features that describe neither the user nor the item.
            time: As in `rank`.
            explain: Also give each item's signals, and the parts of its score.
            policy: In place of the model's own.

        Example:
            >>> len(model.recommend(user=7, top=5))
            5
        """
        recommender = self._recommender if policy is None else Recommender(self.decider(policy))
        when = None if time is None else parse_time(self.scorer.encoder.parser, time)
        answer = recommender.answer(
            user, context, top=top, recent=recent, exclude=exclude, time=when
        )
        return answer.listed(top, explain=explain)

    def recommend_for(
        self,
        users: Data,
        *,
        top: int = TOP,
        time: Any = None,
        policy: Settings | Policy | None = None,
        out: Place | None = None,
        threads: int | None = None,
    ) -> Any:
        """`recommend` for many users: each of their rows with an item, `score` and `rank`.

        Args:
            users: A frame or a file. A row has a user, the context, and perhaps a time.
            top: How many items each row gets.
            time: For the rows that have none.
            policy: In place of the model's own.
            out: A file to write in bounded memory, in place of returning a frame.
            threads: By default, one for each core.
        """
        pages = recommend_sources(
            self._decider if policy is None else self.decider(policy),
            _spared(open_rows(self.config, users), out),
            top=top,
            time=None if time is None else parse_time(self.scorer.encoder.parser, time),
            threads=thread_count(threads),
        )
        if out is not None:
            return write_table(pages, out)
        return like(pl.concat(pages, how="diagonal_relaxed"), users, keep_index=False)

    def retire(self, items: Sequence[Any], *, undo: bool = False) -> list[Any]:
        """Stop recommending some items, whatever events they get. `rank` still takes them.

        The model gets a new version, which `save` hands to a server. Updates keep them retired.

        Args:
            items: Their ids.
            undo: Recommend them again.

        Returns:
            Those of the items that are not in the catalogue so far.
        """
        scorer, unknown = with_retired(self.scorer, items, undo=undo)
        self._use(scorer)
        return unknown

    def decider(self, policy: Settings | Policy | None = None) -> Decider:
        """This version of the model with a policy: its own, or another that is checked here."""
        chosen = policy if policy is None or isinstance(policy, Policy) else Policy.read(policy)
        text = chosen.model_dump_json() if chosen else ""
        last_text, decider = self._last_decider or (None, None)
        if decider is None or last_text != text or decider.scorer is not self.scorer:
            self._last_decider = text, (decider := Decider(self.scorer, chosen))
        return decider

    def evaluate(
        self,
        log: Data,
        *,
        baseline: str | Sequence[str] = (),
        policies: Policies | None = None,
        candidates: Data = None,
        top: int | None = None,
        reward: str | None = None,
        propensity: str | None = None,
        length: str | None = None,
        category: str | None = None,
        watch: str | None = None,
        threads: int | None = None,
    ) -> Report:
        """Measure the model against baselines on a log that it has not learned.

        A `[live]` model learns each outcome on the way, as a server would, and is then as it was.
        What `observe` was given plays no part.

        Args:
            log: Files, frames or the server's log. Rows that were learned are refused.
            baseline: Columns or expressions to order the rows by instead, highest first, such as
                the score of today's ranker. Popularity and the logged order need no naming.
            policies: Policies to compare with the model's own, as a list or a mapping by name.
            candidates: What each logged request chose from, or a catalogue of items for all.
            top: The places on which policies are compared. By default those logged, up to 10.
            reward: A task, column or expression. By default the first task.
            propensity: The column with the chance of that item at that position.
            length: The numeric feature that is an item's length.
            category: The feature that is an item's category.
            watch: The task that is watch time.
            threads: By default, one for each core.

        Example:
            >>> report = model.evaluate(world.log(1))
            >>> report["tasks"].tables["metrics"].filter(slice="all")["task"].to_list()
            ['click']
        """
        from hedgerank.evaluation.evaluate import evaluate
        from hedgerank.evaluation.policies.plan import Plan

        plan = Plan(
            policies=policies,
            candidates=candidates,
            top=top,
            reward=reward,
            propensity=propensity,
            length=length,
            category=category,
            watch=watch,
        )
        as_saved = Scorer(self.scorer.snapshot)
        return evaluate(as_saved, log, plan, baselines=baseline, threads=thread_count(threads))

    def tune(
        self,
        log: Data,
        *,
        maximize: str | None = None,
        minimize: str | None = None,
        keep: str | Sequence[str] = (),
        candidates: Data = None,
        policy: Settings | Policy | None = None,
        fixed: str | Sequence[str] = (),
        top: int | None = None,
        propensity: str | None = None,
        threads: int | None = None,
    ) -> Tuning:
        """Search the policy's weights and settings for the most of a goal, within guardrails.

        The model stays as it is. If the log supports no change, the result has today's policy.

        Args:
            log: Files, frames or the server's log. Rows that were learned are refused.
            maximize: The goal: a task, or a column or expression of the candidates that are shown.
            minimize: A goal of which less is better, in place of `maximize`.
            keep: Guardrails, such as "click >= -1%" or "(item.age < 3) >= 0.1".
            candidates: What each logged request chose from, or a catalogue of items for all.
            policy: Today's policy, if it is not the model's own.
            fixed: Terms of the value, and steps such as "step1", to leave as they are.
            top: The places that count. By default those logged, up to 10.
            propensity: The column with the chance of that item at that position.
            threads: By default, one for each core.
        """
        from hedgerank.evaluation.policies.plan import Plan
        from hedgerank.evaluation.tuning.objective import Objective
        from hedgerank.evaluation.tuning.tune import tune

        return tune(
            Scorer(self.scorer.snapshot),
            log,
            Objective.parse(maximize, minimize, keep),
            Plan(candidates=candidates, top=top, propensity=propensity),
            start=policy,
            fixed=fixed,
            threads=thread_count(threads),
        )

    def inspect(self) -> Report:
        """What the model is, what it has learned, and how it did on each period."""
        from hedgerank.evaluation.overview import inspect

        return inspect(self.scorer)

    def export(self, folder: Place) -> None:
        """Write the graph, the tables and their description: enough for ONNX Runtime alone.

        Args:
            folder: A new or empty folder, or an earlier export, which is replaced.
        """
        from hedgerank.scoring.export import export

        export(self.scorer, Path(folder))

    @cached_property
    def _decider(self) -> Decider:
        return self.decider()

    @cached_property
    def _recommender(self) -> Recommender:
        return Recommender(self._decider)

    def _use(self, scorer: Scorer) -> None:
        self.scorer, self._last_decider = scorer, None
        for made_from_it in ("_decider", "_recommender"):
            vars(self).pop(made_from_it, None)

    def _with_shared(self, candidates: Data, user: Any, context: Mapping[str, Any] | None) -> Data:
        """A frame with `user` and `context` as columns, where it has none of their names."""
        shared = dict(context or {}) | (
            {} if user is None else {self.config.column_of("user"): user}
        )
        if not shared:
            return candidates
        if not is_frame(candidates):
            raise DataError("`user` and `context` go with a list or a frame. Put them in the file.")
        frame = to_polars(candidates)
        has = open_rows(self.config, frame)[0].has
        return frame.with_columns(pl.lit(v).alias(n) for n, v in shared.items() if not has(n))


def _learn(
    config: Config,
    before: Snapshot | None,
    request: TrainingRequest,
    log: Data,
    candidates: Data,
    wait_minutes: float | None = None,
    *,
    holdout: str | float | None = None,
    baseline: str | Sequence[str] = (),
) -> Model:
    """Learn from a log that may be, or include, the server's."""
    from hedgerank.decisions.row_sources import OpenedLogs
    from hedgerank.training.trainer import learn

    given = OpenedLogs(
        config, log, candidates, model=before, updating=bool(before), wait_minutes=wait_minutes
    )
    read = replace(request, log=given.log, candidates=given.candidates, bookmarks=given.bookmarks)
    if holdout is None:
        (snapshot, learned), evaluation = learn(config, before, read), None
    else:
        from hedgerank.evaluation.holdout import fit_with_holdout

        snapshot, learned, evaluation = fit_with_holdout(config, read, holdout, baseline)
    return Model(snapshot, replace(learned, notes=[*given.notes(), *learned.notes]), evaluation)


def _spared(sources: list[Source], out: Place | None) -> list[Source]:
    """Refuses to write over a file that is being read."""
    target = Path(out or "").expanduser()
    if target.is_file() and any(each.path and target.samefile(each.path) for each in sources):
        raise ConfigError(f"{out} is also an input, and would be lost. Write to another file.")
    return sources


def _is_request(candidates: Any, *, alone: bool) -> bool:
    """Whether this is a sequence of ids or dicts. With no user or context, texts may be files."""
    if not isinstance(candidates, list | tuple):
        return not (isinstance(candidates, str | os.PathLike) or is_frame(candidates))
    first = candidates[0] if candidates else None
    if isinstance(first, str):
        return not (alone and _TABLE_FILE.search(first))
    return isinstance(first, dict | int) or not (isinstance(first, os.PathLike) or is_frame(first))
