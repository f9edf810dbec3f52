"""What several methods refuse."""

from parties.errors import InputError
from vfl.networks.stages import Prepared


def refuse_defenses(kind: str, stage: Prepared) -> None:
    """For a party whose data the method shows in a form that no defence acts on."""
    if stage.defense_chain.defenses:
        raise InputError(
            f'The method {kind} sends something of the data of "{stage.net.name}" that its defenses do '
            "not cover. Remove the method, or the defenses."
        )
