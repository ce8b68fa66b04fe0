"""Read one long input in chunks: cut it, find each value's words, and merge the chunks' partial records."""

from dspy_thoughts.documents.cutter import Chunk
from dspy_thoughts.documents.document import Document, Part
from dspy_thoughts.documents.finder import Finder, Span, page_of, passage
from dspy_thoughts.documents.learning import choose_rules, label_chunk, unquoted_fields
from dspy_thoughts.documents.merger import Merged, Merger
from dspy_thoughts.documents.partial import partial_type
from dspy_thoughts.documents.rules import Source

__all__ = [
    "Chunk", "Document", "Finder", "Merged", "Merger", "Part", "Source", "Span",
    "choose_rules", "label_chunk", "page_of", "partial_type", "passage", "unquoted_fields",
]  # fmt: skip
