"""The flow that feeds batches of requests to a learner that is stored in MLflow."""

from pathlib import Path

from threshold_tasks.flows.base import flow
from threshold_tasks.streams.batch import StreamResult
from threshold_tasks.tasks import live


@flow(name="feed-stream")
def feed_stream(
    config: str | Path,
    data: str | Path,
    late: bool = False,
    model_version: str | int | None = None,
    window: int | None = None,
) -> StreamResult:
    """Feed new scores and labels to the stored learner, and record its threshold and state.

    A batch that is fed twice counts once.

    Args:
        config: The path of the config, which gives the objective and names the columns.
        data: A file with a row for every request, acted on or not. Labels that are not known yet are blank.
        late: True if the file holds only the labels of requests that an earlier batch counted.
        model_version: The model version that made the scores. The default is the live version.
        window: Roughly how many recent requests to learn from. By default, all of them count.

    Returns:
        The learner's new threshold, and its totals of batches, rounds and labels.

    Example:
        >>> from threshold_tasks.flows import feed_stream
        >>> feed_stream("configs/rewards.yaml", "configs/data/support.csv").rounds
        1500
    """
    stream = live.stream_of(config, window)
    batch = live.read_batch(stream, data, late)
    return live.feed(stream, batch, model_version)
