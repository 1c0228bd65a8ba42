"""The `ab` command."""

from typing import Annotated, Any, Literal

from cyclopts import Parameter

from hedgerank.cli.common import Encoding, Json, Page, TimeFormat, present
from hedgerank.core.errors import ConfigError

Several = Annotated[list[str] | None, Parameter(consume_multiple=True, negative=())]
Measure = Parameter(group="Built-in measures")
Column = Annotated[str | None, Measure]


def ab(
    *files: Annotated[str, Parameter(required=True)],
    arm: str,
    control: str,
    metric: Annotated[list[str], Parameter(consume_multiple=True, negative=())],
    unit: str | None = None,
    time: str | None = None,
    final: Annotated[bool, Parameter(negative=())] = False,
    timezone: str = "UTC",
    start: str | None = None,
    end: str | None = None,
    covariate: Several = None,
    share: Several = None,
    by: Several = None,
    cap: float | None = None,
    alpha: float = 0.05,
    correction: Literal["holm", "fdr", "none"] = "holm",
    watch: Column = None,
    engagement: Column = None,
    category: Column = None,
    length: Column = None,
    length_buckets: Annotated[
        list[float] | None, Measure, Parameter(consume_multiple=True, negative=())
    ] = None,
    item: Column = None,
    new: Column = None,
    breakout_views: Annotated[int, Measure] = 100,
    click: Column = None,
    request: Column = None,
    idle_minutes: Annotated[float, Measure] = 30,
    encoding: Encoding = None,
    time_format: TimeFormat = None,
    json: Json = False,
    report: Page = None,
) -> None:
    """Compare the arms of an A/B test with its control.

    Args:
        files: CSV, Parquet or JSON Lines, with a row for each event or each unit; or the server's
            log, with --arm arm. Its unit is the user.
        arm: The column that says which arm a row is in.
        control: That column's value for the control.
        metric: A column or SQL expression (summed for each unit), a ratio like clicks/views, or
            one of: views, sessions, active_days, app_stay, hlt7, vwr, tags_per_user,
            top_tag_ratio, search_abandonment, breakout, hlt_efficiency, length_efficiency.
        unit: The column of what was randomised, or "row" if each row was. By default it is the
            column of user ids if they repeat, and otherwise each row.
        time: The column of times. Verdicts may then be read every day, and the report shows
            the cumulative lift by day.
        final: The test has reached its planned end. Gives narrower intervals, for one look only.
        timezone: Where days begin.
        start: The test's first day. Earlier rows give CUPED covariates and activity.
        end: Its last day. Later rows are left out.
        covariate: METRIC=COLUMN, a value from before the test that reduces noise (CUPED).
        share: ARM=SHARE for every arm, if the split was not meant to be even.
        by: Columns to slice by, read at each unit's first row. By default, activity.
        cap: Cap each unit's totals at this quantile of the non-zero ones, such as 0.99.
        alpha: The false-positive rate to allow.
        correction: How to allow for many comparisons at the final look.
        watch: The column of watch times.
        engagement: A column or expression that is above zero for an engagement.
        category: The column of categories or tags.
        length: The column of item lengths.
        length_buckets: The lengths at which buckets begin. By default 1, 3, 10, 30 and so on.
        item: The column of item ids.
        new: A column or expression that is above zero for a new item.
        breakout_views: The views, within one arm, at which a new item has broken out.
        click: A column or expression that is above zero for a click on a search result.
        request: The column of search ids, if a search has several rows.
        idle_minutes: The pause that ends a session.
    """
    from hedgerank.experiments import ab as analyse
    from hedgerank.experiments.design import LENGTH_BUCKETS

    result = analyse(
        list(files),
        arm=arm,
        control=control,
        metrics=metric,
        unit=unit,
        time=time,
        final=final,
        timezone=timezone,
        start=start,
        end=end,
        covariates=_pairs(covariate, "--covariate METRIC=COLUMN", str),
        shares=_pairs(share, "--share ARM=SHARE", float),
        by=by,
        cap=cap,
        alpha=alpha,
        correction=correction,
        watch=watch,
        engagement=engagement,
        category=category,
        length=length,
        length_buckets=length_buckets or LENGTH_BUCKETS,
        item=item,
        new=new,
        breakout_views=breakout_views,
        click=click,
        request=request,
        idle_minutes=idle_minutes,
        encoding=encoding,
        time_format=time_format,
    )
    present(result, as_json=json, page=report)


def _pairs(given: list[str] | None, form: str, kind: type) -> dict[str, Any]:
    pairs = {}
    for text in given or []:
        try:
            name, value = text.rsplit("=", 1)
            pairs[name] = kind(value)
        except ValueError:
            raise ConfigError(f'Cannot read "{text}". Write {form}.') from None
    return pairs
