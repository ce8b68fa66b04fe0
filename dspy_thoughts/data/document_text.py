"""Extract the text of a document. Each page of a PDF ends in a form feed, and tables become Markdown rows."""

import re
import threading
import zipfile
import zlib
from collections.abc import Callable
from contextlib import closing
from html import escape
from pathlib import Path
from typing import Any
from xml.parsers.expat import ExpatError

from dspy_thoughts.search.limits import MAX_CHARACTERS

MAX_MARKUP_BYTES = 50_000_000
# Control and private-use characters, which a wrong encoding or a font without a character map gives.
GARBLED = re.compile(r"[\x00-\x08\x0e-\x1f\ue000-\uf8ff\ufffd]")
MAX_GARBLED_SHARE = 0.25
# A scanned page is mostly image. Its only text, if any, is a stamp such as a page number.
SCAN_COVERAGE, STAMP_CHARACTERS = 0.5, 100
TOO_LONG = f"is longer than the limit of {MAX_CHARACTERS:,} characters."
WORD = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_PDFIUM_LOCK = threading.Lock()  # PDFium is not thread-safe.


def read_document(path: Path) -> str:
    """Return a document's text. The message of a `ValueError` is worded to follow the file's name."""
    if path.suffix.lower() not in READERS:
        raise ValueError(f"is not a document: its name must end in one of {', '.join(READERS)}.")
    try:
        text = READERS[path.suffix.lower()](path)
    except ImportError:
        raise ImportError(
            f'{path.name} needs the [documents] extra: run pip install ".[documents]" in a clone.'
        ) from None
    except OSError as error:
        raise ValueError(f"cannot be opened ({error.strerror or 'it is damaged'}).") from None
    except UnicodeDecodeError:
        raise ValueError("is not UTF-8 text. Save it again as UTF-8.") from None
    except RecursionError:
        raise ValueError("is nested too deeply to be read.") from None
    if not text.strip():
        raise ValueError("holds no text.")
    if len(text) > MAX_CHARACTERS:
        raise ValueError(TOO_LONG)
    if len(GARBLED.findall(text)) > MAX_GARBLED_SHARE * len(text):
        raise ValueError("has garbled text. Save a text file again as UTF-8, or run OCR on a PDF.")
    return text.rstrip(" \t\n")


def _plain_text(path: Path) -> str:
    with path.open(encoding="utf-8-sig") as file:
        return file.read(MAX_CHARACTERS + 1)


def _pdf_text(path: Path) -> str:
    import pypdfium2 as pdfium

    text, scans, stamped = "", list[int](), list[int]()
    try:
        with _PDFIUM_LOCK, path.open("rb") as file, closing(pdfium.PdfDocument(file)) as pdf:
            pdf.init_forms()
            for index in range(count := len(pdf)):
                words, is_image = _pdf_page(pdf, index)
                if is_image and len(words.strip()) < STAMP_CHARACTERS:
                    (stamped if words.strip() else scans).append(index + 1)
                if len(text := text + words + "\f") > MAX_CHARACTERS:
                    raise ValueError(TOO_LONG)
    except pdfium.PdfiumError as error:
        is_locked = error.err_code == pdfium.raw.FPDF_ERR_PASSWORD
        raise ValueError("has a password." if is_locked else "is damaged, or is no PDF.") from None
    # A few pictures with a caption are part of many documents, but most of the pages are not.
    if scans or 2 * len(stamped) > count:
        pages = f"{len(scans + stamped)} of {count}, first page {min(scans + stamped)}"
        raise ValueError(f"has scanned pages ({pages}), whose text cannot be read. Run OCR on it, or remove them.")
    return text


def _pdf_page(pdf: Any, index: int) -> tuple[str, bool]:
    """Return a page's text, and whether images cover most of it."""
    from pypdfium2 import raw

    with closing(pdf[index]) as page:
        raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)  # Filled-in form fields are text once it is loaded again.
    with closing(pdf[index]) as page:
        text = page.get_textpage().get_text_range()
        covered = sum(map(_area, page.get_objects(filter=[raw.FPDF_PAGEOBJ_IMAGE])))
        is_image = covered > SCAN_COVERAGE * page.get_width() * page.get_height()
    # PDFium gives U+FFFE for a hyphen at the end of a line.
    return re.sub(r"\r\n?|\f", "\n", text).replace("\ufffe", "-\n"), is_image


def _area(image: Any) -> float:
    """An image is a unit square, scaled by its own matrix and by those of the forms that hold it."""
    if image is None:
        return 1.0
    a, b, c, d, _, _ = image.get_matrix().get()
    return abs(a * d - b * c) * _area(image.container)


def _docx_text(path: Path) -> str:
    import mammoth
    from lxml import etree

    from dspy_thoughts.data.html_text import to_markdown

    try:
        with zipfile.ZipFile(path) as archive:
            parts = [part for part in archive.infolist() if part.filename.endswith((".xml", ".rels"))]
            _check_markup(sum(part.file_size for part in parts))
            # Mammoth leaves out page headers and footers, where a letter has its sender and its date.
            margins = [part for part in parts if re.fullmatch(r"word/(header|footer)\d*\.xml", part.filename)]
            paragraphs = [own for part in margins for own in etree.fromstring(archive.read(part)).iter(f"{WORD}p")]
        with path.open("rb") as file:
            body = mammoth.convert_to_html(file, convert_image=lambda image: []).value
    except (zipfile.BadZipFile, zlib.error, LookupError, SyntaxError, ExpatError):
        raise ValueError("is damaged, has a password, or is no Word document.") from None
    lines = ("".join(run.text or " " for run in own.iter(f"{WORD}t", f"{WORD}tab")) for own in paragraphs)
    # Word's automatic numbers are not in the text, and counting the items would give other ones.
    body = body.replace("<ol>", "<ul>").replace("</ol>", "</ul>")
    return to_markdown(body + "".join(f"<p>{escape(line)}</p>" for line in dict.fromkeys(lines)))


def _html_text(path: Path) -> str:
    import webencodings
    from bs4.dammit import EncodingDetector

    from dspy_thoughts.data.html_text import to_markdown

    _check_markup(path.stat().st_size)
    declared = EncodingDetector.find_declared_encoding(markup := path.read_bytes(), is_html=True)
    html, _ = webencodings.decode(markup, webencodings.lookup(declared or "") or "utf-8", errors="strict")
    return to_markdown(html)


def _check_markup(size: int) -> None:
    if size > MAX_MARKUP_BYTES:
        raise ValueError(f"holds {size / 1e6:,.0f} MB of markup, and the limit is {MAX_MARKUP_BYTES / 1e6:,.0f}.")


READERS: dict[str, Callable[[Path], str]] = {
    ".txt": _plain_text,
    ".md": _plain_text,
    ".html": _html_text,
    ".htm": _html_text,
    ".docx": _docx_text,
    ".pdf": _pdf_text,
}
