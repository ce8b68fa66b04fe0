"""The default evaluator."""

from dspy_thoughts.lm.reasoning import WORKING
from dspy_thoughts.roles.base import Prompted
from dspy_thoughts.roles.evaluators.evaluator import Evaluator
from dspy_thoughts.signatures.derive import Signature, goal_of, wanted


class PromptEvaluator(Prompted, Evaluator):
    """Asks a model whether each candidate is good.

    Args:
        module: Your own module with the role's fields, to ask in the place of a `dspy.Predict`.
        rubric: What to judge by. By default, whether the candidate is correct and can lead to a solution.
        reasoning: Whether the model reasons before its verdict.
        scale, samples: See `Evaluator`.

    Example:
        tot = TreeOfThoughts("ticket -> reply", strategy="beam")
        tot.evaluator = PromptEvaluator(rubric="Is the reply correct, and polite?", scale="rating")
    """

    rubric: str | None = None
    reasoning: bool = False

    def signature_for(self, default: Signature, user: Signature) -> Signature:
        signature = (
            default.with_instructions(f"{goal_of(user)}\nJudge by this: {self.rubric}") if self.rubric else default
        )
        if not self.reasoning or "reasoning" in signature.fields:
            return signature
        annotation, field = wanted(str, WORKING)
        return signature.prepend("reasoning", field, annotation)
