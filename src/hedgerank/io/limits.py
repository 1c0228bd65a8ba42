"""The sizes beyond which input is refused at once. docs/files.md states each of them."""

MAX_LINE_BYTES = 16 << 20  # also for a row of a text table that runs over several lines
MAX_CELL_BYTES = 1 << 20  # of an id, a tag or a text; columns that are not used may hold more
MAX_VECTOR_WIDTH = 8_192
MAX_DRAFTED_COLUMNS = 2_000

MAX_EXPRESSION_CHARACTERS = 20_000
MAX_EXPRESSION_TERMS = 300  # names and operators; the values of an IN list do not count
MAX_EXPRESSION_DEPTH = 16  # brackets and CASEs inside one another
