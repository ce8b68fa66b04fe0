import sqlite3
from contextlib import closing

import dspy
import pytest

import dspy_thoughts as dt
from dspy_thoughts.tasks import Code, Sql, SqlShop, sandbox, sql
from dspy_thoughts.tasks.code import examples_in
from fakes.scripted import build

STUB = 'def double(n):\n    """Twice n.\n    >>> double(2)\n    4\n    >>> double(0)\n    0\n    """'


@pytest.fixture
def database(tmp_path):
    with closing(sqlite3.connect(file := tmp_path / "my pets?.db")) as connection:
        connection.executescript("CREATE TABLE pets (name, age); INSERT INTO pets VALUES ('Rex', 3), ('Tom', 5);")
    return file


@pytest.mark.parametrize(
    "query", ["DELETE FROM pets", "SELECT 1; DROP TABLE pets", "ATTACH 'other.db' AS x", "VACUUM INTO 'copy.db'", ""]
)
def test_a_query_can_only_read(query, database, monkeypatch):
    monkeypatch.chdir(database.parent)
    before = database.read_bytes()
    assert Sql(database).check({}, {"sql": query}).startswith("The query failed")
    assert database.read_bytes() == before and list(database.parent.iterdir()) == [database]


@pytest.mark.parametrize(("selected", "complaint"), [("count(*)", "took over"), ("x", "rows")])
def test_an_endless_query_is_stopped(selected, complaint, database, monkeypatch):
    monkeypatch.setattr(sql, "SECONDS", 0.1 if complaint == "took over" else 60)
    query = f"WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM n) SELECT {selected} FROM n"
    assert complaint in Sql(database).check({}, {"sql": query})


def test_an_error_feeds_a_repair_and_equal_results_are_one_answer(database):
    def script(call):
        fixed = f"SELECT name FROM pets ORDER BY age {next(orders)}" if "no such column" in call.text else None
        return f"Reasoning: Pets.\nSql: {fixed or 'SELECT nom FROM pets'}"

    orders = iter(["ASC", "+ 1"])
    search = build(dt.TreeOfThoughts, Sql(database), script)(question="Which pets?").search
    assert [vote.votes for vote in search.votes] == [2] and search.calls_by_role == {"generator": 2, "refiner": 2}


@pytest.mark.parametrize(
    ("gold", "reply", "score"),
    [
        ("SELECT name FROM pets ORDER BY age DESC", "SELECT name FROM pets ORDER BY age ASC", 0),
        ("SELECT name FROM pets", "SELECT name FROM pets ORDER BY age DESC", 1),
        ("SELECT * FROM (SELECT name FROM pets ORDER BY age)", "SELECT name FROM pets ORDER BY age DESC", 1),
        ("SELECT 1e-7", "SELECT 4e-7", 0),
        ("SELECT 0.1 + 0.2, 2", "SELECT 0.3, 2.0", 1),
    ],
)
def test_order_counts_where_the_gold_query_asks_for_it_and_so_do_small_numbers(gold, reply, score, database):
    assert Sql(database).metric(dspy.Example(sql=gold), dspy.Prediction(sql=reply)) == score


def test_queries_with_no_rows_abstain_and_opposite_orders_are_rivals(database):
    endings = iter(["WHERE age > 9", "WHERE name = 'Bo'", "ORDER BY age", "ORDER BY age DESC"])
    tree = build(dt.TreeOfThoughts, Sql(database), lambda call: f"Sql: SELECT name FROM pets {next(endings)}")
    pred = tree.replace(samples=4, concurrency=1)(question="Which pets?")
    assert pred.sql.endswith("ORDER BY age") and [vote.votes for vote in pred.search.votes] == [1, 1]


@pytest.mark.parametrize("stub", ["Write double(n), so that double(2) == 4", "def double(n):", "double"])
def test_a_problem_with_no_whole_stub_scores_right_code(stub):
    task, code = Code(run_code=True), "def double(n):\n    return 2 * n"
    assert task.metric(dspy.Example(stub=stub, test="assert double(7) == 14"), dspy.Prediction(code=code)) == 1
    assert task.score({"stub": stub}, {"code": code}) == 1


def test_the_shops_gold_queries_run_and_join():
    for example in dt.invent_examples(task := SqlShop(), 60):
        assert "JOIN" in example.sql and task.metric(example, dspy.Prediction(sql=example.sql)) == 1


def test_code_runs_only_when_that_is_allowed():
    with pytest.raises(ValueError, match="--run-code"):
        dt.TreeOfThoughts(Code)
    assert Code(sandbox=lambda program: "result null\nresult null").score({"stub": STUB}, {"code": "?"}) == 1


def test_the_docstrings_examples_are_the_checker_and_the_hidden_tests_the_metric():
    def script(call):
        body = "n * n" if "should give 4" in call.text else "n"
        return f"Reasoning: Hm.\nCode:\n```python\ndef double(n):\n    return {body}\n```"

    tree = build(dt.TreeOfThoughts, Code(run_code=True), script, rounds=1)
    [result] = dt.evaluate(tree, [{"stub": STUB, "test": "assert double(7) == 14"}]).results
    assert (result.stop_reason, result.calls, result.score) == ("solved", 2, 0)
    assert not any("14" in call.text for call in tree.lm.engine.calls)


@pytest.mark.parametrize("line", ["f(1) == 2", "f(1) => 2", "* f(1) ➞ 2", ">>> f(1)\n    2", "f(1) should return 2."])
def test_an_example_is_read_as_docstrings_write_it(line):
    assert ("f(1)", "2") in examples_in(f'def f(n):\n    """\n    {line}\n    """')


def test_a_child_process_has_no_keys_and_is_limited(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    monkeypatch.setattr(sandbox, "SECONDS", 1)
    run = sandbox.run_in_child_process
    assert run("import os; print(os.environ.get('OPENAI_API_KEY'))") == "None\n"
    assert "MemoryError" in run("bytearray(2 << 30)")
    assert len(run("while True: print('x' * 9999)")) == sandbox.OUTPUT_BYTES
    assert run("import time; print('begun'); time.sleep(600)") == "begun\n"
