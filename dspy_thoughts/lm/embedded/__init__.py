"""The parts of the embedded engine that need torch and transformers. Nothing imports them until a model is used."""
