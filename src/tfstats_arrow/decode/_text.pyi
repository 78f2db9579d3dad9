def to_wire(
    text: str, messages: list[dict[str, tuple[int, int, int, int]]], enums: list[dict[str, int]], /
) -> bytes | None:
    """None if the text is unusual or wrong. decode/core/text.hpp explains the tables."""
