from collections.abc import Callable

from verdict.domain.inspection.chats import ChatExport, ChatFormat

# Without a format, goes by the shape of each entry. Raises InputError if nothing in the bytes is usable.
ChatReader = Callable[[bytes, ChatFormat | None], ChatExport]
