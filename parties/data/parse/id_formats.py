"""One spelling for e-mail addresses, phone numbers and hexadecimal digests.

A cell that is not of the format stays as it is, and spelling a cell twice changes nothing more.
"""

import re
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from parties.data.text import beyond_ascii
from parties.data.vectors import matches, rewrite, to_arrow

# What a cell of each format looks like once it is spelled, and the format in words.
SPELLED = {
    "email": (r"^[^\s<>]+@[^\s<>@]+$", "an e-mail address"),
    "phone": (r"^\+?\d{5,}(?:x\d+)?$", "a phone number"),
    "hex": (r"^[0-9a-f]+$", "hexadecimal"),
}
_LOOKS = {
    "email": r"@",
    "phone": r"^(?:tel:)?[-+./() ]*(?:\d[-+./() ]*){9,15}$",
    "hex": r"(?i)^(?:0x|\\x|\{)?(?:[0-9a-f][-: ]?){16,}\}?$",
}
_WRAPPED = re.compile(r"(?:[^<>]*<)?\s*(?:mailto:)?([^\s<>]+@[^\s<>@]+?)\.?\s*>?[;,]?")
_HEX_PREFIX = r"^(?:0x|\\x|urn:uuid:|(?:md5|sha-?\d+)[:=])"
_HEX = r"(?i)^(?:0x|\\x|urn:uuid:|(?:md5|sha-?\d+)[:=])?\{?[0-9a-f]+(?:[-: ][0-9a-f]{2,})*\}?$"
_PHONE = r"(?i)^(?:tel:)?[-+./()\s\p{Pd}]*(?:\d[-+./()\s\p{Pd}]*){5,}(?:[;,]? ?(?:x|ext[.=]?|#) ?\d+)?$"


def likely_format(ids: pa.Array) -> str | None:
    """The format that most of these tidy cells seem to have."""
    return next((name for name, look in _LOOKS.items() if matches(ids, look).mean() > 0.5), None)


def spell_ids(text: pa.Array, id_format: str, region: str | None) -> pa.Array:
    """Tidy cells in the one spelling of their format."""
    if id_format == "phone":
        return rewrite(text, matches(text, _PHONE), partial(_phone, region=region))
    if id_format == "hex":
        digits = pc.replace_substring_regex(pc.ascii_lower(text), _HEX_PREFIX, "", max_replacements=1)
        for mark in "{}-: ":
            digits = pc.replace_substring(digits, mark, "")
        return pc.if_else(to_arrow(matches(text, _HEX)), digits, text)
    lower = pc.ascii_lower(beyond_ascii(text, str.lower))
    lower = rewrite(lower, matches(lower, r"[<>]|^mailto:|xn--|[.;,]$"), _address)
    return pc.if_else(to_arrow(matches(text, "@")), lower, text)


def _address(cell: str) -> str:
    """Dots and +tags stay: outside a few providers, they tell people apart."""
    if not (found := _WRAPPED.fullmatch(cell)):
        return cell
    mailbox, _, domain = found[1].rpartition("@")
    try:
        labels = [p[4:].encode().decode("punycode") if p.startswith("xn--") else p for p in domain.split(".")]
    except UnicodeError:
        return found[1]
    return f"{mailbox}@{'.'.join(labels)}"


def _phone(cell: str, region: str | None) -> str:
    """E.164, as in +14155550100. A number whose country is unknown becomes its digits."""
    import phonenumbers

    def parsed(text: str, region: str | None) -> phonenumbers.PhoneNumber | None:
        try:
            return phonenumbers.parse(text, region)
        except phonenumbers.NumberParseException:
            return None

    def spelled(number: phonenumbers.PhoneNumber) -> str:
        extension = f"x{number.extension}" if number.extension else ""
        return phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.E164) + extension

    digits = re.sub(r"[^\dx]", "", re.sub(r"(?i)ext|#|X", "x", cell))
    if re.match(r"\D*\+", cell):
        return spelled(number) if (number := parsed(cell, None)) else "+" + digits
    national = parsed(digits, region) if region else None
    if national and phonenumbers.is_valid_number(national):
        return spelled(national)
    # The plus is often written 00, or lost when the number is stored as an integer.
    abroad = parsed("+" + digits.removeprefix("00"), None)
    if abroad and digits.startswith("00"):
        return spelled(abroad)
    fits_here = national and phonenumbers.is_possible_number(national)
    fits = phonenumbers.is_valid_number if fits_here else phonenumbers.is_possible_number
    if abroad and spelled(abroad) == "+" + digits and fits(abroad):
        return spelled(abroad)
    return spelled(national) if national else digits
