"""Reading a report's page."""

from html.parser import HTMLParser


class Page(HTMLParser):
    def __init__(self, content):
        super().__init__()
        self.tags, self.links, self.ids, self.pieces = [], [], [], []
        self.rows = []  # the text of each cell, for each row of any table
        self._cell = None
        self.feed(content.decode())
        self.text = " ".join(" ".join(self.pieces).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]
        self.ids += [value for name, value in attributes if name == "id"]
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self._cell = []

    def handle_endtag(self, tag):
        if tag in ("td", "th"):
            self.rows[-1].append(" ".join(" ".join(self._cell).split()))
            self._cell = None

    def handle_data(self, data):
        self.pieces.append(data)
        if self._cell is not None:
            self._cell.append(data)

    def row(self, file):
        """The cells of an artifact's or a source's row in its model's comparison, by the first word of each heading."""
        headings = next(row for row in self.rows if row[0] == "Artifact")
        row = next(row for row in self.rows if len(row) == len(headings) and row[0].endswith(f" {file}"))
        return {heading.split()[0]: cell for heading, cell in zip(headings, row, strict=True)}
