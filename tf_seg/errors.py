"""The one exception that users are meant to see, and how names and counts are shown to them."""

import re

# Control characters, line separators, marks that turn the text's direction, and surrogates.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class TfSegError(Exception):
    """A refusal of bad input: one line that names the file or key, what was found, and the way out.

    Args:
        *args: The message. Characters that are unsafe on a terminal are shown as escapes.

    Example:
        >>> try:
        ...     tf_seg.read_cloud("missing.laz")
        ... except tf_seg.TfSegError as error:
        ...     print("missing.laz" in str(error))
        True
    """

    def __str__(self) -> str:
        return printable(super().__str__())


def printable(text: object) -> str:
    r"""One line that is safe on a terminal and in UTF-8. A newline becomes `\n`, and a name's Latin-1 é `\xe9`."""
    # Python holds each byte of a file name that is not UTF-8 as the surrogate U+DC00 + byte.
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1].replace(r"\udc", r"\x"), str(text))


def count_of(count: int, noun: str) -> str:
    """Such as `1 file` or `1,200 files`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
