"""Tree of Thoughts and Graph of Thoughts as DSPy modules that you compile."""

import lazy_loader

# The names in `__init__.pyi` are imported on first use, so that running a program loads no MLflow, Optuna or torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
