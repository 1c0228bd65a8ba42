"""A `Report` for people: `terminal.show` prints it, and `page.write_page` saves it as HTML."""
