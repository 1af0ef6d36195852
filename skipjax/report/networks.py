"""What each built-in network is, for a reader who knows only its name."""

_KINDS = {
    "mlp": "a fully connected network",
    "fcn": "a fully connected network without skips",
    "cnn": "a convolutional network",
    "compact": "a small convolutional network on fixed edge filters, designed to be stored in few bits",
    "vgg": "a convolutional network without skips",
    "resnet": "a residual convolutional network",
    "wide-resnet": "a residual convolutional network",
    "densenet": "a densely connected convolutional network",
    "vit": "a vision transformer",
    "gpt": "a transformer for text",
}


def described(name: str) -> str:
    """Such as "mlp (a fully connected network)". A user's own keeps its bare name."""
    kind = _KINDS.get(name.rstrip("0123456789*"))
    return f"{name} ({kind})" if kind else name
