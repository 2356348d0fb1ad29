-- TPC-C's nine tables, from clause 1.3 of its specification. The standard gives history no key, and Tutti
-- needs one, so it has a generated column more. SERIAL means that on both databases.
CREATE TABLE warehouse (
  w_id INT PRIMARY KEY, w_name VARCHAR(10), w_street_1 VARCHAR(20), w_street_2 VARCHAR(20), w_city VARCHAR(20),
  w_state CHAR(2), w_zip CHAR(9), w_tax DECIMAL(4,4), w_ytd DECIMAL(12,2));
CREATE TABLE district (
  d_id INT, d_w_id INT, d_name VARCHAR(10), d_street_1 VARCHAR(20), d_street_2 VARCHAR(20), d_city VARCHAR(20),
  d_state CHAR(2), d_zip CHAR(9), d_tax DECIMAL(4,4), d_ytd DECIMAL(12,2), d_next_o_id BIGINT,
  PRIMARY KEY (d_w_id, d_id), FOREIGN KEY (d_w_id) REFERENCES warehouse (w_id));
CREATE TABLE customer (
  c_id BIGINT, c_d_id INT, c_w_id INT, c_first VARCHAR(16), c_middle CHAR(2), c_last VARCHAR(16),
  c_street_1 VARCHAR(20), c_street_2 VARCHAR(20), c_city VARCHAR(20), c_state CHAR(2), c_zip CHAR(9), c_phone CHAR(16),
  c_since TIMESTAMP NULL, c_credit CHAR(2), c_credit_lim DECIMAL(12,2), c_discount DECIMAL(4,4), c_balance DECIMAL(12,2),
  c_ytd_payment DECIMAL(12,2), c_payment_cnt DECIMAL(4), c_delivery_cnt DECIMAL(4), c_data VARCHAR(500),
  PRIMARY KEY (c_w_id, c_d_id, c_id), FOREIGN KEY (c_w_id, c_d_id) REFERENCES district (d_w_id, d_id));
CREATE INDEX customer_name ON customer (c_w_id, c_d_id, c_last, c_first);
CREATE TABLE history (
  h_id SERIAL PRIMARY KEY, h_c_id BIGINT, h_c_d_id INT, h_c_w_id INT, h_d_id INT, h_w_id INT, h_date TIMESTAMP NULL,
  h_amount DECIMAL(6,2), h_data VARCHAR(24),
  FOREIGN KEY (h_c_w_id, h_c_d_id, h_c_id) REFERENCES customer (c_w_id, c_d_id, c_id),
  FOREIGN KEY (h_w_id, h_d_id) REFERENCES district (d_w_id, d_id));
CREATE TABLE orders (
  o_id BIGINT, o_d_id INT, o_w_id INT, o_c_id BIGINT, o_entry_d TIMESTAMP NULL, o_carrier_id INT, o_ol_cnt DECIMAL(2),
  o_all_local DECIMAL(1),
  PRIMARY KEY (o_w_id, o_d_id, o_id), FOREIGN KEY (o_w_id, o_d_id, o_c_id) REFERENCES customer (c_w_id, c_d_id, c_id));
CREATE TABLE new_order (
  no_o_id BIGINT, no_d_id INT, no_w_id INT,
  PRIMARY KEY (no_w_id, no_d_id, no_o_id), FOREIGN KEY (no_w_id, no_d_id, no_o_id) REFERENCES orders (o_w_id, o_d_id, o_id));
CREATE TABLE item (i_id BIGINT PRIMARY KEY, i_im_id INT, i_name VARCHAR(24), i_price DECIMAL(5,2), i_data VARCHAR(50));
CREATE TABLE stock (
  s_i_id BIGINT, s_w_id INT, s_quantity BIGINT, s_dist_01 CHAR(24), s_dist_02 CHAR(24), s_dist_03 CHAR(24),
  s_dist_04 CHAR(24), s_dist_05 CHAR(24), s_dist_06 CHAR(24), s_dist_07 CHAR(24), s_dist_08 CHAR(24), s_dist_09 CHAR(24),
  s_dist_10 CHAR(24), s_ytd DECIMAL(8), s_order_cnt DECIMAL(4), s_remote_cnt DECIMAL(4), s_data VARCHAR(50),
  PRIMARY KEY (s_w_id, s_i_id), FOREIGN KEY (s_w_id) REFERENCES warehouse (w_id), FOREIGN KEY (s_i_id) REFERENCES item (i_id));
CREATE TABLE order_line (
  ol_o_id BIGINT, ol_d_id INT, ol_w_id INT, ol_number INT, ol_i_id BIGINT, ol_supply_w_id INT, ol_delivery_d TIMESTAMP NULL,
  ol_quantity DECIMAL(2), ol_amount DECIMAL(6,2), ol_dist_info CHAR(24),
  PRIMARY KEY (ol_w_id, ol_d_id, ol_o_id, ol_number),
  FOREIGN KEY (ol_w_id, ol_d_id, ol_o_id) REFERENCES orders (o_w_id, o_d_id, o_id),
  FOREIGN KEY (ol_supply_w_id, ol_i_id) REFERENCES stock (s_w_id, s_i_id));

-- Two warehouses of ten districts, each with six customers who have an order of five lines; and twenty items.
CREATE TABLE numbers (n INT);
INSERT INTO numbers VALUES (1), (2), (3), (4), (5), (6), (7), (8), (9), (10);
INSERT INTO numbers SELECT n + 10 FROM numbers;
INSERT INTO warehouse SELECT n, CONCAT('house ', n), 'Quay', 'Gate', 'Port', 'AB', '000011111', n * 0.0625, 300000
  FROM numbers WHERE n <= 2;
INSERT INTO district SELECT n, w_id, CONCAT('area ', n), 'Lane', 'Yard', 'Port', 'AB', '000111111', n * 0.0125, 30000, 7
  FROM warehouse, numbers WHERE n <= 10;
INSERT INTO customer SELECT n, d_id, d_w_id, CONCAT('first', 9 - n), 'OE', CASE WHEN n <= 3 THEN 'BARBARBAR' ELSE 'BARBAROUGHT' END,
  'Row', 'Flat', 'Port', 'AB', '000211111', '0123456789012345', '2020-01-01 00:00:00', CASE WHEN n = 2 THEN 'BC' ELSE 'GC' END,
  50000, n * 0.05, -10, 10, 1, 0, REPEAT('data ', 99) FROM district, numbers WHERE n <= 6;
INSERT INTO history (h_c_id, h_c_d_id, h_c_w_id, h_d_id, h_w_id, h_date, h_amount, h_data)
  SELECT c_id, c_d_id, c_w_id, c_d_id, c_w_id, c_since, 10, 'first' FROM customer ORDER BY c_w_id, c_d_id, c_id;
INSERT INTO orders SELECT c_id, c_d_id, c_w_id, c_id, c_since, CASE WHEN c_id <= 4 THEN 1 END, 5, 1 FROM customer;
-- District 9 has nothing to deliver.
INSERT INTO new_order SELECT o_id, o_d_id, o_w_id FROM orders WHERE o_carrier_id IS NULL AND o_d_id <> 9;
INSERT INTO item SELECT n, n * 7, CONCAT('item ', n), n * 1.25, CASE WHEN n = 10 THEN 'ORIGINAL' ELSE 'plain' END FROM numbers;
INSERT INTO stock SELECT i_id, w_id, 9 + i_id, 'a', 'b', 'c', 'd', 'e', 'f', 'g', 'h', 'i', 'j', 0, 0, 0, i_data FROM warehouse, item;
INSERT INTO order_line SELECT o_id, o_d_id, o_w_id, n, o_id + n, o_w_id, CASE WHEN o_id <= 4 THEN o_entry_d END, 5, n * 3.33, 'a'
  FROM orders, numbers WHERE n <= 5;
DROP TABLE numbers;
