"""P2: δ travels under Paillier, so a passive party sees only its own batch gradient.

A step is in `roles`, and its messages in `gradient`; `layout` fixes its numbers, and `backward`
is the passive party's arithmetic.
"""

from parties.crypto.paillier import backend, check_key_bits
from parties.errors import InputError
from parties.net import Roster
from vfl.networks.protocols import visible
from vfl.networks.protocols.p2 import roles, tape
from vfl.networks.role import LevelContext, ModuleDesign, Role
from vfl.plan.batch_rule import disclose_rule
from vfl.plan.batches import Plan
from vfl.plan.disclosure import Fact, Topic, limits, names, passives_learn
from vfl.plan.terms import NetworkTerms


class EncryptedGradients(visible.VisibleProtocol):
    def check(self, terms: NetworkTerms, roster: Roster, design: ModuleDesign) -> None:
        check_key_bits(terms.level.paillier_bits)
        backend()  # a wrong VFL_BACKEND should fail now, not after alignment
        if design.party == roster.active:
            return
        for layer in design.bottom:
            if not tape.is_supported(layer):
                raise InputError(
                    f'P2 cannot train the bottom of "{design.party}": it has a {type(layer).__name__} layer, '
                    "and gradients pass under encryption only through nn.Linear and elementwise activations "
                    "in an nn.Sequential. P0 and P1 train any module. At P2, any module may stand below the "
                    "first trained layer once it is frozen with requires_grad_(False)."
                )

    def trainer(self, context: LevelContext, plan: Plan) -> Role:
        bits = context.terms.level.paillier_bits
        check_key_bits(bits)
        return (
            roles.Active(context, plan, bits) if context.net.is_active else roles.Passive(context, plan, bits)
        )

    def disclose(self, terms: NetworkTerms, roster: Roster) -> list[Fact]:
        labels = (
            f"From gradients summed over batches, {names(roster.passives)} can guess labels better than "
            "alone, and very well where batches are small or a class is rare. A larger batch_size and the "
            'defence decryption_noise narrow that, and level = "P4" closes it.'
        )
        return [
            Fact(Topic.LABELS, labels),
            *visible.disclose_embeddings(terms, roster),
            *passives_learn(
                roster,
                "The gradient of its own weights, summed over each batch: one exact number for each weight, "
                f"at every step. Each row's gradient reaches it only under {terms.level.paillier_bits}-bit "
                f'Paillier encryption, whose key "{roster.active}" alone holds.',
                "Through those sums, how its columns relate to the labels, the class frequencies, and a "
                "guess at each training row's label. Every number is an equation in the labels of its batch: "
                "the party does not know the head, but it can fit a stand-in for it, and needs no known "
                "label for that. The sums depend on the head and on the other parties' columns too, and say "
                "something of both: over the epochs of a linear model, how those columns correlate with its "
                "own in each batch.",
            ),
            *disclose_rule(roster),
            *limits(
                f'Noise that "{roster.active}" adds as it decrypts (decryption_noise) blurs these equations.',
                "A bottom with dropout gets new equations at every step, which give away nearly all labels. "
                "It is refused without allow_small_batches.",
            ),
        ]
