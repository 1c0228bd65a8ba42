"""The ways in which files and requests spell a missing value.

How much is taken for missing depends on what else the text could mean. "nil" or "-" can be a
category or a tag, but never a number or a time.
"""

# Missing wherever it stands, in exactly this letter case. Ids and categories that are spelled so
# get the key of the empty text, so this list is part of the model format and must never change.
MISSING_TEXTS = ("", "NA", "N/A", "#N/A", "NULL", "null", "\\N", "None", "NaN", "nan", "<NA>")

# Missing in a column of numbers or times, in any letter case.
MISSING_NUMBERS = (*dict.fromkeys(map(str.lower, MISSING_TEXTS)), "#na", "nat", "nil", "-")

# Ids and categories that get the key of another text. These are part of the model format too.
KEY_SPELLINGS = {
    "": MISSING_TEXTS[1:],
    "1": ("TRUE", "True", "true"),
    "0": ("FALSE", "False", "false"),
}
