"""The options of a request, the same on every transport, and their conversion from untyped values."""

from functools import cached_property
from typing import Any, Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from radvqa.engine import AnswerOptions
from radvqa.errors import InvalidInputError
from radvqa.imaging import ReadOptions


class AnswerFields(BaseModel):
    """The wire form of `AnswerOptions`. It converts types; `AnswerOptions` checks the values."""

    min_confidence: float | None = Field(
        None, description="From 0 to 1. Below it the status is `uncertain`. Default: the model's threshold."
    )
    heat_map: bool = Field(False, description="Also return where the network looked.")
    use_metadata: bool = Field(True, description="`false` answers from the pixels alone.")

    @cached_property
    def answer_options(self) -> AnswerOptions:
        return AnswerOptions(self.min_confidence, self.heat_map, self.use_metadata)

    @model_validator(mode="after")
    def check_answer_options(self) -> Self:
        try:
            _ = self.answer_options
        except InvalidInputError as error:
            raise InvalidInputError("invalid_field", error.detail) from None
        return self


class RequestOptions(AnswerFields):
    """Adds the wire form of `ReadOptions`, for a request about single images."""

    frame: int | None = Field(None, description="Counted from 0. Default: the middle frame.")
    window_center: float | None = Field(None, description="With `window_width`; for CT in Hounsfield units.")
    window_width: float | None = Field(None, description="Above 0, with `window_center`.")

    @cached_property
    def read_options(self) -> ReadOptions:
        return ReadOptions(self.frame, self.window_center, self.window_width)

    @model_validator(mode="after")
    def check_read_options(self) -> Self:
        try:
            _ = self.read_options
        except InvalidInputError as error:
            is_half_window = (self.window_center is None) != (self.window_width is None)
            raise InvalidInputError(error.code if is_half_window else "invalid_field", error.detail) from None
        return self


def validate_fields[Model: BaseModel](model: type[Model], values: dict[str, Any]) -> Model:
    """Build `model` from a request's values. Unlike pydantic's report, the error quotes none of them."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        details = error.errors(include_input=False)[0]
    if details["type"] == "extra_forbidden":  # Its name is not quoted either: it may be a file name.
        known_fields = ", ".join(["image", *model.model_fields])
        raise InvalidInputError(
            "unknown_field", f"The request has a field that is not one of: {known_fields}."
        )
    location = ".".join(map(str, details["loc"]))
    raise InvalidInputError("invalid_field", f"The field `{location}` is invalid. {details['msg']}.")
