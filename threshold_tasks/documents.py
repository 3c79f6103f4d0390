"""The base class of everything that is stored or printed as JSON."""

from pydantic import BaseModel, ConfigDict, ValidationError


class Document(BaseModel):
    """A frozen value whose JSON is strict: infinite thresholds are the strings Infinity and -Infinity."""

    model_config = ConfigDict(frozen=True, defer_build=True, ser_json_inf_nan="strings", arbitrary_types_allowed=True)

    def to_json(self) -> str:
        return self.model_dump_json(indent=2)


def first_problem(error: ValidationError) -> str:
    first = error.errors()[0]
    return ": ".join([*map(str, first["loc"]), first["msg"]])
