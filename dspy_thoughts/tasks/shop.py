"""The `sql` task on a made-up shop's database, with questions that take joins."""

import sqlite3
from functools import cache
from random import Random
from typing import Any

from dspy_thoughts.search.tasks import Values
from dspy_thoughts.tasks.sql import Sql

SCHEMA = """
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, city TEXT);
CREATE TABLE suppliers (id INTEGER PRIMARY KEY, name TEXT, country TEXT);
CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT, category TEXT, price INTEGER,
    supplier_id REFERENCES suppliers);
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer_id REFERENCES customers, year INTEGER);
CREATE TABLE items (order_id REFERENCES orders, product_id REFERENCES products, quantity INTEGER);
"""
CUSTOMERS = ["Ada", "Bo", "Cy", "Dee", "Eli", "Fay", "Gus", "Hal", "Ida", "Jo", "Kit", "Lou", "Max", "Nia", "Oz", "Pia"]
CITIES, COUNTRIES, YEARS = ["Lima", "Oslo", "Pune", "Rome"], ["Chile", "India", "Kenya"], [2021, 2022, 2023]
CATEGORIES = {
    "tools": ["hammer", "saw", "drill", "pliers"],
    "toys": ["kite", "yoyo", "puzzle", "drum"],
    "food": ["tea", "rice", "honey", "salt"],
}
SALES = (
    "FROM items i JOIN orders o ON o.id = i.order_id JOIN customers c ON c.id = o.customer_id "
    "JOIN products p ON p.id = i.product_id JOIN suppliers s ON s.id = p.supplier_id WHERE"
)
QUESTIONS = {
    "How many orders did customers from {city} place in {year}?": (
        "SELECT COUNT(*) FROM orders o JOIN customers c ON c.id = o.customer_id WHERE city = '{city}' AND year = {year}"
    ),
    "How many units of the product '{product}' were sold in {year}?": (
        f"SELECT SUM(quantity) {SALES} p.name = '{{product}}' AND year = {{year}}"
    ),
    "How much did {customer} spend in all on the category '{category}'?": (
        f"SELECT SUM(quantity * price) {SALES} c.name = '{{customer}}' AND category = '{{category}}'"
    ),
    "Which customers bought the product '{product}' in {year}? Give each name once.": (
        f"SELECT DISTINCT c.name {SALES} p.name = '{{product}}' AND year = {{year}}"
    ),
    "How many different products from suppliers in {country} has {customer} bought?": (
        f"SELECT COUNT(DISTINCT p.id) {SALES} country = '{{country}}' AND c.name = '{{customer}}'"
    ),
    "What was the revenue from customers in {city} on products from suppliers in {country}?": (
        f"SELECT SUM(quantity * price) {SALES} city = '{{city}}' AND country = '{{country}}'"
    ),
}


class SqlShop(Sql):
    def __init__(self) -> None:
        self.signature = self._signature()

    def connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(":memory:")
        connection.deserialize(_shop())
        return connection

    def invent(self, rng: Random) -> Values:
        question, sql = rng.choice(list(QUESTIONS.items()))
        names: dict[str, Any] = {"city": CITIES, "year": YEARS, "customer": CUSTOMERS, "country": COUNTRIES}
        names |= {"category": list(CATEGORIES), "product": [name for own in CATEGORIES.values() for name in own]}
        chosen = {slot: rng.choice(values) for slot, values in names.items()}
        return {"question": question.format(**chosen), "sql": sql.format(**chosen)}


@cache
def _shop() -> bytes:
    rng, products = Random(0), [(name, category) for category, own in CATEGORIES.items() for name in own]
    tables: dict[str, list[tuple[object, ...]]] = {
        "customers": [(n, name, CITIES[n % 4]) for n, name in enumerate(CUSTOMERS, 1)],
        "suppliers": [(n, f"Supplier {n}", COUNTRIES[n % 3]) for n in range(1, 7)],
        "products": [(n, *product, rng.randint(2, 40), n % 6 + 1) for n, product in enumerate(products, 1)],
        "orders": [(n, rng.randint(1, len(CUSTOMERS)), rng.choice(YEARS)) for n in range(1, 91)],
        "items": [(n, id, rng.randint(1, 5)) for n in range(1, 91) for id in rng.sample(range(1, 13), 2)],
    }
    connection = sqlite3.connect(":memory:")
    connection.executescript(SCHEMA)
    for name, rows in tables.items():
        connection.executemany(f"INSERT INTO {name} VALUES ({', '.join('?' * len(rows[0]))})", rows)
    return connection.serialize()
