-- A small shop's year of orders, for `sqlite3 :memory: < examples/orders.sql`.
--
-- SQLite does its work in sqlite3_step, which returns once for each row. The export below takes
-- 20,000 quick calls; the bulk load, the index and the report's sort take one slow call each.
-- The data is computed, so every run does the same work.

CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT NOT NULL, country TEXT NOT NULL);
CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT NOT NULL, cents INTEGER NOT NULL);
CREATE TABLE orders (
    id INTEGER PRIMARY KEY,
    customer INTEGER NOT NULL REFERENCES customers,
    product INTEGER NOT NULL REFERENCES products,
    quantity INTEGER NOT NULL,
    day TEXT NOT NULL
);

INSERT INTO customers
SELECT value, printf('customer %04d', value),
       substr('DEFRUSUSJPGBUSBRINDE', value * 7 % 10 * 2 + 1, 2)
FROM generate_series(1, 5000);

INSERT INTO products
SELECT value, printf('product %03d', value), 199 + value * 7919 % 9800
FROM generate_series(1, 400);

INSERT INTO orders
SELECT value, 1 + value * 104729 % 4999, 1 + value * 1299709 % 397, 1 + value * 31 % 4,
       date('2024-01-01', printf('+%d days', value * 366 / 200001))
FROM generate_series(1, 200000);

CREATE INDEX orders_by_customer ON orders (customer, day);

-- Export the newest orders, row by row.
.once /dev/null
SELECT orders.id, day, customers.name, products.name, quantity * cents
FROM orders
JOIN customers ON customers.id = customer
JOIN products ON products.id = product
WHERE orders.id > 180000;

-- Revenue by country.
.mode column
SELECT country, count(*) AS orders, sum(quantity * cents) / 100 AS revenue
FROM orders
JOIN customers ON customers.id = customer
JOIN products ON products.id = product
GROUP BY country
ORDER BY revenue DESC
LIMIT 3;
