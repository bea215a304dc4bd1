"""Has Pygments colour some of the standard library, and reads the page back, without end."""

import argparse
from html.parser import HTMLParser

from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

source = open(argparse.__file__).read()[:20_000]
lexer, formatter = PythonLexer(), HtmlFormatter()
HTMLParser().feed(highlight(source, lexer, formatter))
print("ready", flush=True)
while True:
    HTMLParser().feed(highlight(source, lexer, formatter))
