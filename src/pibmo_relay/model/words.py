"""Preparing text for full-text search, in scripts that put no spaces between words.

Each character of such a script is made a word of its own, and a query is a phrase of them. That
finds any run of characters, and needs no dictionary.
"""

import re
import unicodedata

# A control character, which the search takes for a space and a reader is never shown.
BREAK = "\x1f"

_UNSPACED = (
    "(["
    "\u0e00-\u0fff"  # Thai, Lao, Tibetan
    "\u1000-\u109f\ua9e0-\ua9ff\uaa60-\uaa7f"  # Myanmar
    "\u1100-\u11ff\ua960-\ua97f\uac00-\ud7ff"  # Hangul, whose particles join the word before
    "\u1780-\u17ff\u19e0-\u19ff"  # Khmer
    "\u1950-\u19df\u1a20-\u1aaf\uaa80-\uaadf"  # Tai Le, New Tai Lue, Tai Tham, Tai Viet
    "\u1a00-\u1a1f\u1b00-\u1b7f\u1bc0-\u1bff\ua980-\ua9df"  # Buginese, Balinese, Batak, Javanese
    "\u2e80-\u2fdf\u3005-\u9fff\uf900-\ufaff"  # Han, kana, Bopomofo
    "\ua000-\ua4cf\ua840-\ua87f"  # Yi, Phags-pa
    "\U00011700-\U0001174f"  # Ahom
    "\U00016fe0-\U0001b2ff"  # Tangut, Khitan, more kana, Nushu
    "\u20e3\U0001f000-\U0001faff"  # emoji, the newer of which SQLite takes for letters
    "\U00020000-\U0003ffff"  # more Han
    "])"
)
_OTHER_WIDTH = "[\uff10-\uff19\uff21-\uff3a\uff41-\uff5a\uff66-\uffdc]+"
# These choose how a character is drawn. As marks, they would join an emoji's next word.
_SELECTORS = "[\ufe00-\ufe0f\U000e0100-\U000e01ef]"


def searchable(text: str) -> str:
    """`text` in one normal form and width, with `BREAK` around each unspaced character."""
    if text.isascii():
        return text
    text = re.sub(_OTHER_WIDTH, lambda run: unicodedata.normalize("NFKC", run[0]), text)
    text = unicodedata.normalize("NFC", re.sub(_SELECTORS, "", text))
    return BREAK.join(filter(None, re.split(_UNSPACED, text)))


def readable(text: str) -> str:
    """A piece of what `searchable` gave, as one line."""
    return " ".join(text.replace(BREAK, "").split())
