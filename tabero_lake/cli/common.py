"""Options, output and exit status shared by all commands."""

import errno
import functools
import json
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import click

from tabero_lake.errors import LakeError, LakeWarning, UsageError

Command = Callable[..., None]

# Every other command holds what it reads, which these would then be unable to free.
_FREEING = ("gc", "rm", "forget", "ingest", "rebuild_catalog")
_ADVICE = {
    errno.ENOSPC: "free some space and run the command again",
    errno.EDQUOT: "free some quota and run the command again",
    errno.EROFS: "choose a place that can be written to",
    errno.EACCES: "check its permissions",
}

names_argument = click.argument("names", metavar="[NAME]...", nargs=-1)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object on stdout.")
workers_option = click.option(
    "--workers",
    type=click.IntRange(min=1),
    metavar="N",
    help="Local worker processes.  [default: as many as the CPUs and memory allow]",
)
_root_option = click.option(
    "--root",
    metavar="DIR|URL",
    help="The folder or s3:// prefix that holds the lake.  [default: $TABERO_LAKE_ROOT, else here]",
)
where_option = click.option(
    "--where", metavar="SQL", help='Only episodes that meet a condition: "success and task_id < 5".'
)
during_option = click.option(
    "--during", metavar="LABEL", help="Only the frame ranges with this label, each as an episode."
)
_scheduler_option = click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler.")
_scheduler_file_option = click.option(
    "--scheduler-file", metavar="FILE", help="Run on the Dask scheduler that wrote this file."
)


def selected(lake: Any, names: tuple[str, ...], where: str | None, during: str | None = None) -> Any:
    """The episodes for a job, which needs some. No names on a command line mean every collection."""
    from tabero_lake.api.selection import Selection, tracks_of
    from tabero_lake.episodes.ranges import during_where

    if during is None:
        return Selection(tracks_of(lake.select(names or None, where)).not_empty())
    return Selection(during_where(tracks_of(lake.select(names or None)), during, where).not_empty())


def named(lake: Any, names: tuple[str, ...], during: str | None) -> Any:
    """As `selected`, for a job that treats whole collections in a way of its own."""
    return selected(lake, names, None, during) if during else names or None


def pairs(texts: Sequence[str], form: str) -> dict[str, str]:
    for text in (text for text in texts if "=" not in text):
        raise UsageError(f"expected {form}; found {text!r}")
    return {name.strip(): value for name, value in (text.split("=", 1) for text in texts)}


def as_pairs(_: click.Context, option: click.Parameter, texts: Sequence[str]) -> dict[str, str]:
    try:
        return pairs(texts, str(option.metavar))
    except UsageError as error:
        raise click.BadParameter(str(error)) from None


def view_options(command: Command) -> Command:
    """For `viewed`."""
    return stacked(
        during_option,
        click.option("--trim-idle", is_flag=True, help="Cut the idle frames from each episode's ends."),
        click.option("--resample", type=float, metavar="HZ", help="Lower the rate to this."),
        click.option(
            "--approximate",
            is_flag=True,
            help="With --resample: accept uneven steps and lost gripper commands.",
        ),
    )(command)


def viewed(lake: Any, names: tuple[str, ...], options: dict[str, Any]) -> Any:
    """Takes `where` and the `view_options` out of `options`, and `fps` if resampling uses it."""
    selection = selected(lake, names, options.pop("where"), options.pop("during"))
    selection = selection.trim_idle() if options.pop("trim_idle") else selection
    rate, approximate = options.pop("resample"), options.pop("approximate")
    if rate is None and approximate:
        raise UsageError("--approximate needs --resample")
    if rate is None:
        return selection
    return selection.resample(rate, fps=options.pop("fps", None), approximate=approximate)


class Output:
    """Prints a command's result once, as text or as JSON."""

    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self.shown = self.failed = False

    def show(self, data: dict[str, Any], text: str) -> None:
        self.shown = True
        click.echo(json.dumps(data, indent=1, default=str) if self.as_json else text)

    def fail(self) -> None:
        """Exit with status 1 once the command has printed its result."""
        self.failed = True


@contextmanager
def reporting(as_json: bool) -> Iterator[Output]:
    """Turn expected failures into a message and an exit status, and warnings into plain lines."""
    output = Output(as_json)
    with warnings.catch_warnings():
        warnings.simplefilter("always", LakeWarning)
        warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
        try:
            yield output
        except (LakeError, OSError, UnicodeEncodeError, KeyboardInterrupt) as error:
            if isinstance(error, BrokenPipeError):
                raise
            message = _explain(error)
            click.echo(f"Error: {message}", err=True)
            if as_json and not output.shown:
                click.echo(json.dumps({"error": message, **getattr(error, "details", {})}, default=str))
            sys.exit(2 if isinstance(error, UsageError) else 1)
    if output.failed:
        sys.exit(1)


def _explain(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "interrupted; the lake is intact, and running the command again finishes the job"
    if isinstance(error, UnicodeEncodeError):
        return (
            f"{error.object!a:.200} cannot be written as {error.encoding}; rename it, or use a UTF-8 locale"
        )
    if isinstance(error, OSError) and error.strerror:
        parts = [error.strerror + (f": {error.filename}" if error.filename else "")]
        return "; ".join([*parts, _ADVICE[error.errno]] if error.errno in _ADVICE else parts)
    return str(error)


def stacked(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """One decorator that adds these options, in this order."""
    return lambda command: functools.reduce(
        lambda inner, option: option(inner), reversed(decorators), command
    )


def _with_lake(command: Command) -> Command:
    @functools.wraps(command)
    def wrapper(
        root: str | None,
        as_json: bool,
        workers: int | None = None,
        scheduler: str | None = None,
        scheduler_file: str | None = None,
        **arguments: Any,
    ) -> None:
        with reporting(as_json) as output, ExitStack() as stack:
            from tabero_lake import Lake
            from tabero_lake.runtime.cluster import connect

            if sum(choice is not None for choice in (workers, scheduler, scheduler_file)) > 1:
                raise UsageError("give only one of --workers, --scheduler and --scheduler-file")
            if scheduler or scheduler_file:
                stack.enter_context(connect(scheduler, scheduler_file))
            lake = Lake(root, workers=workers, progress=True)
            if command.__name__ not in _FREEING:
                stack.enter_context(lake._repository.holding())
            command(lake=lake, output=output, **arguments)

    return wrapper


def lake_options(command: Command) -> Command:
    """Add --root and --json; the command receives `lake` and `output`. Put it next to the function."""
    return _root_option(json_option(_with_lake(command)))


def cluster_options(command: Command) -> Command:
    """As `job_options`, for a command that declares its own option for the `root` parameter."""
    return json_option(workers_option(_scheduler_option(_scheduler_file_option(_with_lake(command)))))


def job_options(command: Command) -> Command:
    """As `lake_options`, with the choice of workers."""
    return _root_option(cluster_options(command))
