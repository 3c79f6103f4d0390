"""How our flows appear in Prefect: with telling names and messages, and with no passwords in their parameters."""

from collections.abc import Callable
from typing import Any, cast

from prefect import Flow, get_run_logger
from prefect.context import FlowRunContext
from prefect.states import Cancelled, Completed
from prefect.utilities.collections import visit_collection

from threshold_tasks.passwords import redact_address


class RedactingFlow[**P, R](Flow[P, R]):
    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """What Prefect stores. The function itself still gets the parameters whole."""
        stored: dict[str, Any] = visit_collection(super().serialize_parameters(parameters), _redacted, return_data=True)
        return stored

    def with_options(self, **options: Any) -> Flow[P, R]:
        changed = super().with_options(**options)
        changed.__class__ = RedactingFlow  # Prefect always makes a plain Flow.
        return changed


def flow[**P, R](name: str, **options: Any) -> Callable[[Callable[P, R]], Flow[P, R]]:
    """Like Prefect's own decorator. Results are never persisted, since they are in MLflow."""
    return lambda function: RedactingFlow(function, name=name, persist_result=False, **options)


def name_run(name: str) -> None:
    """Rename the current flow run, whose subject and verdict are known only once it is under way."""
    if (context := FlowRunContext.get()) and context.flow_run:
        context.client.update_flow_run(context.flow_run.id, name=name[:250])


def ending[R](name: str, message: str, result: R, state: str = "Completed", green: bool = True) -> R:
    """Name the run, log the message, and end the flow with it. Prefect gives the caller `result`, if it is green."""
    name_run(name)
    get_run_logger().info("%s", message)
    return cast(
        R, Completed(name=state, message=message, data=result) if green else Cancelled(name=state, message=message)
    )


def is_deployed() -> bool:
    """Whether a deployment started this very flow run, as the form in Prefect's UI does."""
    return bool((context := FlowRunContext.get()) and context.flow_run and context.flow_run.deployment_id)


def _redacted(value: Any) -> Any:
    return redact_address(value) if isinstance(value, str) else value
