"""What a recurrent model carries from one run to the next."""

import threading
from collections.abc import Mapping

from memory import Array, InvalidArgumentError


class State:
    """One caller's. A run that fails or is cancelled leaves it as it was."""

    def __init__(self, owner: object) -> None:
        self.tensors: Mapping[str, Array] = {}
        """By input name. It is empty while the state is fresh."""
        self._owner = owner
        self._in_use = threading.Lock()

    def reset(self) -> None:
        self.tensors = {}

    def claim(self, owner: object) -> None:
        if owner is not self._owner:
            raise InvalidArgumentError("this state was made by another model's new_state()")
        if not self._in_use.acquire(blocking=False):
            raise InvalidArgumentError(
                "this state is in use by another run: wait for it, or give each caller its own"
            )

    def release(self) -> None:
        self._in_use.release()
