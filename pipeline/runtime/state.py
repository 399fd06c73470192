"""What a recurrent model carries from one run to the next."""

from memory import Array, InvalidArgumentError


class State:
    """One caller's. A run that fails or is cancelled leaves it as it was."""

    def __init__(self, owner: object) -> None:
        self.tensors: dict[str, Array] = {}
        """By input name. It is empty while the state is fresh."""
        self.owner = owner

    def reset(self) -> None:
        self.tensors = {}

    def replace(self, before: dict[str, Array] | None, after: dict[str, Array]) -> None:
        """Takes the result of the run that started from `before`."""
        if self.tensors is not before:
            raise InvalidArgumentError(
                "this state was changed while a run was using it: "
                "wait for each run, or give each caller its own"
            )
        self.tensors = after


def tensors_of(state: object, model: object) -> dict[str, Array]:
    if not isinstance(state, State):
        raise InvalidArgumentError(f"state: expected a State, got {type(state).__name__}")
    if state.owner is not model:
        raise InvalidArgumentError("this state was made by another model's new_state()")
    return state.tensors
