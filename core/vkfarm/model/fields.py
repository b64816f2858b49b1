"""A field is one member of a storage buffer's structs, as an array that lies in the buffer with gaps."""

from vkfarm.model.record import Record


class BufferField(Record):
    name: str
    """Nested members are joined with dots. The name is empty where the buffer is an array of numbers or vectors."""
    scalar: str
    offset: int
    shape: tuple[int, ...]
    """Each enclosing array, matrix and vector gives an axis. In a module, a runtime array's has the length 0."""
    strides: tuple[int, ...]
    """One step along each axis is this many bytes."""
