"""x"""
from dspy_thoughts.documents.finder import Finder
