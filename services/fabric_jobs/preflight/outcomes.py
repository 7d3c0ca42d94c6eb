"""The two ways in which a look-up in the outside world can fail."""


class Refused(Exception):  # noqa: N818
    """The answer is no, and asking again would not change it. The job is rejected."""


class Unavailable(Exception):  # noqa: N818
    """There is no answer now. The job waits, and the check is made again."""
