"""What all figures share."""

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")


def literal(text: str) -> str:
    """Text that matplotlib draws as it is, and never as mathematics."""
    return "".join(char if char.isprintable() else " " for char in text).replace("$", r"\$")
