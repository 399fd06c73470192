"""Decides which tensors share bytes, and gives each one its handle."""

from collections.abc import Iterable, Sequence

from memory import TensorHandle
from workloads.nodes import Node, Tensor


class Storage:
    """Reshapes, and slices and joins where the layout allows, become sub-tensors."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self._inside: dict[Tensor, tuple[Tensor, int]] = {}
        self._handles: dict[Tensor, TensorHandle] = {}
        self.idle = {node for node in nodes if self._share(node)}
        """The nodes that have nothing left to do."""

    def _share(self, node: Node) -> bool:
        infos = [tensor.info for tensor in node.inputs]
        if (offset := node.layer.output_offset(infos)) is not None:
            self._inside |= dict.fromkeys(node.outputs, (node.inputs[0], offset))
            return True
        offsets = node.layer.input_offsets(infos)
        if offsets is None or not self._can_move(node.inputs):
            return False
        for tensor, offset in zip(node.inputs, offsets, strict=True):
            self._inside[self.root(tensor)] = (node.output, offset)
        return True

    def _can_move(self, tensors: Sequence[Tensor]) -> bool:
        return len({self.root(t) for t in tensors}) == len(tensors) and all(
            map(self.is_movable, tensors)
        )

    def is_movable(self, tensor: Tensor) -> bool:
        """Whether it is the whole of a buffer that this plan's nodes write."""
        root = self.root(tensor)
        return (
            bool(root.producer) and not root.is_constant and root.info.nbytes == tensor.info.nbytes
        )

    def root(self, tensor: Tensor) -> Tensor:
        while tensor in self._inside:
            tensor = self._inside[tensor][0]
        return tensor

    def handle(self, tensor: Tensor) -> TensorHandle:
        if tensor not in self._handles:
            root, offset = tensor, 0
            while root in self._inside:
                root, step = self._inside[root]
                offset += step
            if root.is_constant:
                # Only a switch is left to run on a constant, and it passes the whole of it.
                handle = TensorHandle.of_constant(root.value)
            elif root is tensor:
                handle = TensorHandle(tensor.info)
            else:
                handle = self.handle(root).sub_tensor(tensor.info, offset)
            self._handles[tensor] = handle
        return self._handles[tensor]
