"""The colours of classes and samples, chosen to stand out on grey images."""

CLASS_COLOURS = (
    "#3ee08f",
    "#ff6b6b",
    "#5b9dff",
    "#ffd43b",
    "#cc7bff",
    "#2fd9e8",
    "#ff9f43",
    "#ff8cc6",
    "#b5e550",
    "#d9b99b",
)
SAMPLE_COLOURS = ("#38bdf8", "#f472b6", "#fde047", "#a78bfa", "#fb923c", "#99f6e4", "#fca5a5", "#d9f99d")


def class_colour(index: int) -> str:
    """The colour of a class index, counted from 1."""
    return CLASS_COLOURS[(index - 1) % len(CLASS_COLOURS)]


def sample_colour(position: int) -> str:
    """The colour of a representative sample, by its position in their list."""
    return SAMPLE_COLOURS[position % len(SAMPLE_COLOURS)]
