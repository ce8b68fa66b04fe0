"""Scripts for scripted models. Each knows the answers to one task, and errs at a set rate."""

import json
import re
from fractions import Fraction
from itertools import accumulate, chain

import dspy

from dspy_thoughts.tasks import Crosswords, Game24, Keywords
from dspy_thoughts.tasks.crosswords import BLANK, SLOTS, Board
from dspy_thoughts.tasks.game24 import solvable
from dspy_thoughts.tasks.writing import endings_met

ADVICE = "Check your work."


def numbers(text):
    return [int(number) for number in re.findall(r"-?\d+", text)]


def commas(items):
    return ", ".join(map(str, items)) or "none"


def _value(call, good, error):
    """From 0.6 to 1 for what it takes to be good, and from 0 to 0.15 for the rest."""
    rng = call.rng
    return rng.uniform(0.6, 1) if good != (rng.random() < error) else rng.uniform(0, 0.15)


def _vote(call, qualities, error):
    rng = call.rng
    return str(rng.randint(1, len(qualities)) if rng.random() < error else qualities.index(max(qualities)) + 1)


def _whole(call, label, answer, reasoning="Step by step."):
    return f"Reasoning: {reasoning}\n{label}: {answer}" if "Reasoning:" in call.system else str(answer)


def plays_24(error=0.0, error_with_demos=None):
    """Overlooks a winning move, writes an illegal one, or misjudges a state, each at the given rate.

    Asked for a whole answer, it plays its first proposal three times over.
    """
    task = Game24()

    def propose(state, rng, rate):
        moves = list(task.moves(state))
        rng.shuffle(moves)
        moves.sort(key=lambda move: not (solvable(task.step(state, move).left) and rng.random() >= rate))
        return ["99 + 1 = 100" if rng.random() < rate else move for move in moves]

    def play(call, rng, rate):
        state, steps = task.start(call.field("Numbers")), []
        while not task.done(state):
            steps.append(propose(state, rng, rate)[0])
            if steps[-1].startswith("99"):
                return _whole(call, "Answer", f"99 + {rng.randint(1, 99)}", ", ".join(steps))
            state = task.step(state, steps[-1])
        return _whole(call, "Answer", state.made[0], ", ".join(steps))

    def script(call):
        rng = call.rng
        rate = error_with_demos if call.demos and error_with_demos is not None else error
        if call.role == "evaluator":
            if "Candidate" in call.text:
                puzzle = dspy.Example(numbers=call.field("Numbers"), answer=call.field("Candidate"))
                wins = bool(task.metric(puzzle, puzzle))
            else:
                wins = solvable(tuple(sorted(map(Fraction, re.findall(r"-?\d+(?:/\d+)?", call.text)[1:]))))
            return 0.6 * (wins != (rng.random() < rate)) + 0.4 * rng.random()
        if call.role == "voter":
            states = [line.split()[1:] for line in call.text.splitlines()]
            return _vote(call, [solvable(tuple(map(Fraction, left))) for left in states], rate)
        if call.role == "reflector":
            return "Start with another pair."
        if "an expression" in call.system:
            return play(call, rng, rate)
        moves = propose(task.start(call.field("State")), rng, rate)
        return "\n".join(moves[: int(call.field("Alternatives"))]) if "Alternatives" in call.text else moves[0]

    return script


def sorts(error=0.0, error_with_demos=None):
    """Sorts, merges, judges and repairs lists, but drops a number, or misjudges, at the given rate."""

    def script(call):
        rate = error_with_demos if call.demos and error_with_demos is not None else error
        errs, right = call.rng.random() < rate, sorted(numbers(call.field("Numbers")))
        if call.role == "evaluator":
            return 0.9 if (numbers(call.field("Candidate")) == right) != errs else 0.1
        if call.role == "aggregator":
            right = sorted(numbers(call.field("Parts")))
        if errs and len(right) > 1:
            del right[call.rng.randrange(len(right))]
        return commas(right)

    return script


def _lists(truth, error):
    """Writes the right list, less one item at the given rate."""

    def script(call):
        right = truth(call)
        if call.role == "evaluator":
            return _value(call, call.field("Candidate") == commas(right), error)
        if right and call.rng.random() < error:
            del right[call.rng.randrange(len(right))]
        return commas(right)

    return script


def intersects(error=0.0):
    return _lists(lambda call: sorted(set(numbers(call.field("Set1"))) & set(numbers(call.field("Set2")))), error)


def finds_countries(examples, error=0.0):
    def truth(call):
        text = call.field("Text")
        passage = next(example for example in examples if text in " ".join(example.text.split()) + example.text)
        return Keywords().oracle({"text": text}, passage)["countries"]

    return _lists(truth, error)


def fills_crosswords(examples, error=0.0):
    """Proposes a wrong word that fits the board, or misjudges a board, at the given rate."""

    def script(call):
        rng = call.rng
        lines = re.findall(r"^([hv]\d)\. (.*): ([A-Z_]{5})$", call.text, re.M)
        puzzle = next(example for example in examples if example.clues == [clue for _, clue, _ in lines])
        solved = Board(clues=puzzle.clues, letters="".join(puzzle.rows))
        if call.role == "evaluator":
            board = Board(clues=puzzle.clues, letters="".join(word for _, _, word in lines[:5]))
            return _value(call, Crosswords().oracle(board, puzzle), error)
        entries = []
        for slot, _, seen in rng.sample(lines, len(SLOTS)):
            word = solved.word(slot) if rng.random() >= error else seen.replace(BLANK, "Q")
            entries += [f"{slot}. {word} ({rng.choice(['high', 'medium'])})"] * (BLANK in seen)
        return "\n".join(entries[: int(call.field("Alternatives"))])

    return script


def writes(examples, error=0.0):
    """Leaves out each end sentence, or votes at random, at the given rate. As a judge it always says 7."""

    def script(call):
        rng = call.rng
        if call.role == "judge":
            return "7"
        given = call.field("Sentences")
        sentences = next(e.sentences for e in examples if given in (commas(e.sentences), _json(e.sentences)))
        if call.role == "voter":
            drafts = re.split(r"^\d+\. ", call.field("Candidates"), flags=re.M)[1:]
            return _vote(call, [endings_met(sentences, draft) for draft in drafts], error)
        if "a brief plan" in call.text:
            return f"Plan number {rng.randint(1, 999)}."
        return "\n".join(f"Day {rng.randint(1, 99)} began. {end * (rng.random() >= error)}" for end in sentences)

    return script


def solves_word_problems(examples, error=0.0):
    """Takes three steps, and slips in each at the given rate. One slip spoils the answer."""

    def script(call):
        rng, work = call.rng, call.field("State")
        answer = next(example.answer for example in examples if example.question in call.text)
        if call.role == "evaluator":
            return _value(call, "slip" not in work + call.field("Candidate"), error)
        if call.role == "answerer":
            return str(answer + ("slip" in work))
        steps = [f"{'A slip' if rng.random() < error else 'A sound step'}, number {rng.randint(1, 99)}." for _ in "123"]
        if "Reasoning:" in call.system:
            return _whole(call, "Answer", answer + ("slip" in str(steps)) * rng.randint(1, 5), " ".join(steps))
        return f"{steps[0]} Answer: follows." if work.count("number") == 2 else steps[0]

    return script


def merges_documents(error=0.0):
    """Keeps each distinct line, but drops a quarter of them at the given rate. As a judge it counts lines."""

    def lines(text):
        return list(dict.fromkeys(filter(None, map(str.strip, text.splitlines()))))

    def script(call):
        if call.role == "judge":
            originals, _, merged = call.text.removeprefix("Originals:").partition("\nMerged:")
            wanted = lines(originals) if merged else []
            return str(10 * sum(line in merged for line in wanted) // len(wanted)) if wanted else "10"
        right = lines("\n".join(json.loads(call.text.partition("\n")[0].removeprefix("Documents: "))))
        if call.role == "evaluator":
            return _value(call, all(line in call.text.partition("\nCandidate:")[2] for line in right), error)
        return "\n".join(right[: len(right) * 3 // 4] if call.rng.random() < error else right)

    return script


def reasons(call):
    """Adds up the numbers in a question, in any role of any module, and is off by a little one time in three."""
    rng = call.rng
    total = sum(numbers(call.field("Question"))) + (rng.random() < 0.33) * rng.randint(1, 3)
    if call.role == "evaluator":
        return rng.random()
    if call.role == "voter":
        return str(rng.randint(1, 2))
    if call.role == "planner":
        return "\n".join(f"What of case {rng.randint(1, 20)}? [uses {rng.randint(0, 4)}]" for _ in range(4))
    if "next step only" in call.system:
        return f"Answer: {total}" if rng.random() < 0.3 else f"Consider case {rng.randint(1, 9)}."
    return _whole(call, "Answer", total, "Add them up.")


def adds_up(error=0.4, error_with_demos=None):
    """Adds a question's numbers one at a time, and slips in each step at the given rate. One slip spoils the sum."""

    def work(call, steps, rate, count):
        terms, rng = numbers(call.field("Question")), call.rng
        for term in terms[len(steps) + 1 :][:count]:
            total = numbers(steps[-1])[-1] if steps else terms[0]
            steps = [*steps, f"{total} + {term} = {total + term + (rng.random() < rate) * rng.randint(1, 5)}"]
        return steps, (numbers(steps[-1])[-1] if steps else terms[0])

    def script(call):
        rate = error_with_demos if call.demos and error_with_demos is not None else error
        shown = call.field("State") if "State:" in call.text else call.start
        steps = re.findall(r"-?\d+ \+ \d+ = -?\d+", shown)
        if call.role == "evaluator":
            steps += re.findall(r"-?\d+ \+ \d+ = -?\d+", call.field("Candidate"))
            sound = all(a + b == c for a, b, c in map(numbers, steps))
            if "State:" not in call.text or "Answer:" in call.text.partition("Candidate:")[2]:
                sound = numbers(call.text.partition("Candidate:")[2]) == [sum(numbers(call.field("Question")))]
            return _value(call, sound, rate)
        if call.role == "answerer" and "unfinished" not in call.system:
            return str(work(call, steps, 0, 0)[1])
        if "one short step" in call.system:
            more, total = work(call, steps, rate, 1)
            return more[-1] if len(more) > len(steps) else f"Answer: {total}"
        more, total = work(call, steps, rate, None)
        whole = _whole(call, "Answer", total, "\n".join(more[len(steps) :]) or "Done.")
        return whole.removeprefix("Reasoning: ") if call.start else whole

    return script


def sums(count, terms=3):
    """Questions for `adds_up`."""
    rows = [[10 + n, *(1 + n * k % 9 for k in range(2, terms + 1))] for n in range(count)]
    return [{"question": " + ".join(map(str, row)), "answer": sum(row)} for row in rows]


def heeds(careless, careful):
    """Plays as the second script once its instructions hold the advice."""
    return lambda call: (careful if ADVICE in call.system else careless)(call)


def writes_prompts(otherwise):
    """Gives the advice in every field that a teleprompter's prompt writer is asked for."""

    def script(call):
        if not re.search(r"instruction|observations|summary|description|advice", call.system, re.I):
            return otherwise(call)
        if "JSON" in call.text and "new_instruction" in call.system:
            return json.dumps({"new_instruction": ADVICE})
        advice = json.dumps({"role": ADVICE})
        labels = re.findall(r"^([A-Z][a-z ]+): <", call.system, re.M)
        return "\n".join(f"{label}: {advice if 'advice' in label else ADVICE}" for label in labels) or ADVICE

    return script


def _json(value):
    return json.dumps(value, ensure_ascii=False)


def calculates(error=0.0, error_with_demos=None):
    """Adds a question's numbers with the tool `add`, as a search's generator or as `dspy.ReAct`. It may slip."""

    def script(call):
        *demos, turns = "\n".join([*chain(*call.demos), call.text]).split("<question>\n")
        is_react = "<tool_calls>" in call.system
        rate = error_with_demos if (demos[1:] if is_react else call.demos) and error_with_demos is not None else error
        terms = numbers(turns.partition("<")[0] if is_react else call.field("Question"))
        seen = [int(n) for n in re.findall(r'(?:Observation: |"value": ")(-?\d+)', turns if is_react else call.text)]
        total, left = seen[-1] if seen else terms[0], terms[len(seen) + 1 :]
        term = left and left[0] + (call.rng.random() < rate) * call.rng.randint(1, 5)
        if is_react:
            action = (
                {"name": "add", "args": {"a": total, "b": term}}
                if left
                else {"name": "submit", "args": {"answer": total}}
            )
            return f"<next_thought>Add.</next_thought>\n<tool_calls>{json.dumps({'tool_calls': [action]})}</tool_calls>"
        if call.role in ("evaluator", "reflector"):
            return "A term was miscopied." if call.role == "reflector" else 0.9 if total in accumulate(terms) else 0.1
        if "'Action:'" not in call.system:
            return _whole(call, "Answer", total, "Done.")
        return f"Thought: Add.\nAction: add(a={total}, b={term})" if left else f"Answer: {total}"

    return script
