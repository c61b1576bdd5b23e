"""What the tests of hierarchy files share."""


def edges(text):
    """The pairs that "a>b a>c" stands for."""
    return {tuple(edge.split(">")) for edge in text.split()}
