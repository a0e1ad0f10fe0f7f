"""A network's architecture as JSON, so that it can be compared and stored without loading Keras."""

from typing import Any, Literal

import pydantic


class Architecture(pydantic.BaseModel, frozen=True):
    """The name of the function that builds a Keras model, and its keyword arguments."""

    builder: Literal["image_cnn", "vbf_rnn", "neutralino_net", "binary_net"]
    arguments: dict[str, pydantic.JsonValue]

    @property
    def has_logits(self) -> bool:
        """Whether the outputs before the last, which is the score, are logits."""
        return self.builder in ("neutralino_net", "binary_net")

    def build_model(self, *, spectral: bool = False) -> Any:
        """Return an untrained Keras model. `spectral` selects the CNN's layers for a CPU."""
        from coffea_recast.taggers import networks, pair_networks

        builder = getattr(pair_networks if self.has_logits else networks, self.builder)
        options = {"spectral": spectral} if self.builder == "image_cnn" else {}
        return builder(**self.arguments, **options)
