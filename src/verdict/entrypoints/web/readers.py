"""A page as the role `read` sees it: without the forms that write, or links to the pages that are only for acting.

Every page passes here, so a template need do nothing. Users' text is escaped, so all the tags are the templates' own.
The server refuses these forms whatever a page shows.
"""

import re
from html import unescape

from verdict.entrypoints.web.navigation import is_for_admins

_FORM = re.compile(r'<form method="post" action="[^"]*"([^>]*)>(.*?)</form>', re.DOTALL)
_FIELD = re.compile(r'<(?:input(?! type="hidden")|select|textarea)\b')
_CONTROL = re.compile(r'<button\b.*?</button>|<a class="button.*?</a>|<input\b[^>]*>', re.DOTALL)
_LINK = re.compile(r'<a\b([^>]*\bhref="([^"?#]*)[^>]*)>(.*?)</a>', re.DOTALL)


def for_reader(html: str, base: str) -> str:
    """`base` is the address of the dashboard. A form with `data-for-anyone` stays."""

    def form(found: re.Match[str]) -> str:
        attributes, content = found.groups()
        if "data-for-anyone" in attributes:
            return found[0]
        # One with only buttons may stand around something worth reading, such as a warning.
        text = "" if _FIELD.search(content) else _CONTROL.sub("", content)
        return f"<div{attributes}>{text}</div>" if re.sub(r"<[^>]*>", "", text).strip() else ""

    def link(found: re.Match[str]) -> str:
        attributes, path, text = found.groups()
        if not (path.startswith(f"{base}/") and is_for_admins(unescape(path.removeprefix(f"{base}/")))):
            return found[0]
        return "" if 'class="button' in attributes else text

    return _FORM.sub(form, _LINK.sub(link, html))
