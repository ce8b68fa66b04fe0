"""The network of a trained evaluator. Nothing imports torch until one is trained or asked."""
