"""The one exception that users are meant to see."""


class TfSegError(Exception):
    """A refusal: one line that names the file or key, what was found, and the way out."""
