"""Actions for argparse."""

import argparse
from typing import Any

_GIVEN_VALUES = "_given_values"


class StoreOnce(argparse.Action):
    """Store an option's value, and reject a second one where argparse would drop the first."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,  # noqa: ARG002
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,  # noqa: ARG002
    ) -> None:
        """Raise ArgumentError if the command line already gave the option another value."""
        # The attribute itself cannot tell a given value from a default.
        first_value = vars(namespace).setdefault(_GIVEN_VALUES, {}).setdefault(self.dest, values)
        if first_value is not values and first_value != values:
            raise argparse.ArgumentError(
                self, f"takes one value per command, but got both {first_value} and {values}"
            )
        setattr(namespace, self.dest, values)
