"""Checks the page of report.sh's make_page, on standard input: its figures, and that names stay text."""

import sys
from html.parser import HTMLParser

OURS = set("html head body meta style title h1 h2 pre p svg rect g text table tbody tr th td div".split())
texts = []


class Reader(HTMLParser):
    def handle_starttag(self, tag, attrs):
        assert tag in OURS, f"a name became <{tag}>"
        assert not {"src", "href", "onerror"} & dict(attrs).keys(), attrs

    def handle_data(self, data):
        texts.append(data.strip())


Reader().feed(sys.stdin.read())
assert texts.count("<img src=x onerror=alert(1)>&amp;") == 300
assert texts.count("Sluice report: job </title><i>j") == 2
assert "ranks 0-2 to ranks 0-2: 2.0 KiB" in texts and "ranks 297-299 to ranks 0-2: 1.0 KiB" in texts
assert sum(" to ranks " in text for text in texts) == 200
assert texts[texts.index("8 B") + 1] == "600" and texts[texts.index("512 B") + 1] == "0"
