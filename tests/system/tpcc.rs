//! TPC-C's five transactions, from clauses 2.4 to 2.8 of its specification, on a small population.

use sqlx::{Executor, Transaction};
use tutti_rm::{AtPool, AtTransaction};
use tutti_tests::{
    Arg::{self, Int, Text},
    Driver, Observed, TestDb, TestTc, observe, on_databases,
};

const NOW: &str = "TIMESTAMP '2024-05-06 07:08:09'";
const W: Arg = Int(1);
const D: Arg = Int(3);
const UNUSED_ITEM: i64 = 999;

#[derive(Clone, Copy, Debug)]
enum Job {
    /// Its lines, as (item, supplying warehouse, quantity).
    NewOrder(&'static [(i64, i64, i64)]),
    /// By a customer of this warehouse.
    Payment(i64, Customer),
    OrderStatus(Customer),
    Delivery,
    StockLevel,
}

#[derive(Clone, Copy, Debug)]
enum Customer {
    Number(i64),
    Named(&'static str),
}

/// Each job, and whether it changes the tables.
const JOBS: [(Job, bool); 8] = [
    (Job::NewOrder(&[(1, 1, 5), (20, 1, 2), (7, 2, 10), (1, 1, 3), (10, 1, 1)]), true),
    (Job::NewOrder(&[(2, 1, 1), (3, 1, 1), (4, 1, 1), (5, 1, 1), (UNUSED_ITEM, 1, 1)]), false),
    (Job::Payment(1, Customer::Named("BARBARBAR")), true),
    (Job::Payment(2, Customer::Number(5)), true),
    (Job::OrderStatus(Customer::Number(4)), false),
    (Job::OrderStatus(Customer::Named("BARBAROUGHT")), false),
    (Job::Delivery, true),
    (Job::StockLevel, false),
];

enum Local<DB: Driver> {
    Plain(Transaction<'static, DB>),
    Wrapped(AtTransaction<'static, DB>),
}

/// A local transaction, and all that it has been told.
struct Terminal<DB: Driver> {
    local: Local<DB>,
    seen: Vec<(String, Observed)>,
}

macro_rules! either {
    ($local:expr, |$tx:ident| $work:expr) => {
        match $local {
            Local::Plain($tx) => $work.await,
            Local::Wrapped($tx) => $work.await,
        }
    };
}

impl<DB: Driver> Terminal<DB>
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    async fn work(local: Local<DB>, job: Job) -> Vec<(String, Observed)> {
        let mut terminal = Self { local, seen: Vec::new() };
        let mut commits = true;
        match job {
            Job::NewOrder(lines) => commits = terminal.new_order(lines).await,
            Job::Payment(warehouse, customer) => terminal.payment(Int(warehouse), customer).await,
            Job::OrderStatus(customer) => terminal.order_status(customer).await,
            Job::Delivery => terminal.delivery().await,
            Job::StockLevel => terminal.stock_level().await,
        }
        if commits {
            either!(terminal.local, |tx| tx.commit()).unwrap();
        } else {
            either!(terminal.local, |tx| tx.rollback()).unwrap();
        }
        terminal.seen
    }

    /// Runs a statement that must find a row.
    async fn run(&mut self, sql: &str, args: &[Arg<'_>]) {
        let seen = either!(&mut self.local, |tx| observe(&mut **tx, DB::query(sql, args)));
        assert!(seen.failure.is_none(), "{sql}: {seen:?}");
        assert!(!seen.rows.is_empty() || seen.rows_affected[0] > 0, "{sql} found nothing");
        self.seen.push((sql.into(), seen));
    }

    /// Runs a query, and returns its first column.
    async fn numbers(&mut self, sql: &str, args: &[Arg<'_>]) -> Vec<i64> {
        let rows = either!(&mut self.local, |tx| DB::query(sql, args).fetch_all(&mut **tx));
        let rows = rows.unwrap_or_else(|error| panic!("{sql}: {error}"));
        self.seen.push((sql.into(), Observed::of_rows::<DB>(&rows)));
        rows.iter().map(|row| DB::int(row, 0)).collect()
    }

    /// A name stands for the middle one of those who bear it.
    async fn find(&mut self, warehouse: Arg<'_>, customer: Customer) -> Arg<'static> {
        let name = match customer {
            Customer::Number(number) => return Int(number),
            Customer::Named(name) => name,
        };
        let sql = "SELECT c_id FROM customer WHERE c_w_id = ? AND c_d_id = ? AND c_last = ? ORDER BY c_first";
        let namesakes = self.numbers(sql, &[warehouse, D, Text(name)]).await;
        Int(namesakes[(namesakes.len() - 1) / 2])
    }

    /// Returns false if an item is unknown.
    async fn new_order(&mut self, lines: &[(i64, i64, i64)]) -> bool {
        let customer = Int(4);
        let sql = "SELECT c_discount, c_last, c_credit, w_tax FROM customer, warehouse
                   WHERE w_id = ? AND c_w_id = w_id AND c_d_id = ? AND c_id = ?";
        self.run(sql, &[W, D, customer]).await;
        let sql = "SELECT d_next_o_id, d_tax FROM district WHERE d_w_id = ? AND d_id = ? FOR UPDATE";
        let order = Int(self.numbers(sql, &[W, D]).await[0]);
        self.run("UPDATE district SET d_next_o_id = d_next_o_id + 1 WHERE d_w_id = ? AND d_id = ?", &[W, D])
            .await;
        let all_local = lines.iter().all(|line| line.1 == 1);
        let sql = format!(
            "INSERT INTO orders (o_id, o_d_id, o_w_id, o_c_id, o_entry_d, o_ol_cnt, o_all_local)
             VALUES (?, ?, ?, ?, {NOW}, ?, ?)"
        );
        self.run(&sql, &[order, D, W, customer, Int(lines.len() as i64), Int(all_local.into())]).await;
        self.run("INSERT INTO new_order (no_o_id, no_d_id, no_w_id) VALUES (?, ?, ?)", &[order, D, W]).await;

        for (&(item, supplier, quantity), number) in lines.iter().zip(1..) {
            let (item, remote, supplier) = (Int(item), Int((supplier != 1).into()), Int(supplier));
            let sql = "SELECT i_id, i_price, i_name, i_data FROM item WHERE i_id = ?";
            if self.numbers(sql, &[item]).await.is_empty() {
                return false;
            }
            let sql =
                "SELECT s_quantity, s_data, s_dist_03 FROM stock WHERE s_i_id = ? AND s_w_id = ? FOR UPDATE";
            let left = self.numbers(sql, &[item, supplier]).await[0] - quantity;
            let (left, quantity) = (Int(if left < 10 { left + 91 } else { left }), Int(quantity));
            let sql = "UPDATE stock SET s_quantity = ?, s_ytd = s_ytd + ?, s_order_cnt = s_order_cnt + 1,
                       s_remote_cnt = s_remote_cnt + ? WHERE s_i_id = ? AND s_w_id = ?";
            self.run(sql, &[left, quantity, remote, item, supplier]).await;
            let sql = "INSERT INTO order_line (ol_o_id, ol_d_id, ol_w_id, ol_number, ol_i_id, ol_supply_w_id, ol_quantity,
                       ol_amount, ol_dist_info) VALUES (?, ?, ?, ?, ?, ?, ?, ? * (SELECT i_price FROM item WHERE i_id = ?), ?)";
            self.run(sql, &[order, D, W, Int(number), item, supplier, quantity, quantity, item, Text("c")])
                .await;
        }
        true
    }

    async fn payment(&mut self, home: Arg<'_>, customer: Customer) {
        let cents = Int(123_456);
        self.run("UPDATE warehouse SET w_ytd = w_ytd + ? * 0.01 WHERE w_id = ?", &[cents, W]).await;
        self.run(
            "SELECT w_name, w_street_1, w_street_2, w_city, w_state, w_zip FROM warehouse WHERE w_id = ?",
            &[W],
        )
        .await;
        self.run(
            "UPDATE district SET d_ytd = d_ytd + ? * 0.01 WHERE d_w_id = ? AND d_id = ?",
            &[cents, W, D],
        )
        .await;
        let sql = "SELECT d_name, d_street_1, d_street_2, d_city, d_state, d_zip FROM district WHERE d_w_id = ? AND d_id = ?";
        self.run(sql, &[W, D]).await;
        let customer = self.find(home, customer).await;
        let this_customer = "WHERE c_w_id = ? AND c_d_id = ? AND c_id = ?";
        self.run(&format!("SELECT * FROM customer {this_customer} FOR UPDATE"), &[home, D, customer]).await;
        let sql = format!(
            "UPDATE customer SET c_balance = c_balance - ? * 0.01, c_ytd_payment = c_ytd_payment + ? * 0.01,
             c_payment_cnt = c_payment_cnt + 1,
             c_data = CASE WHEN c_credit = 'BC' THEN LEFT(CONCAT_WS(' ', c_id, c_d_id, c_w_id, ?, c_data), 500) ELSE c_data END
             {this_customer}"
        );
        self.run(&sql, &[cents, cents, Text("3 1 1234.56"), home, D, customer]).await;
        let sql = format!(
            "INSERT INTO history (h_c_id, h_c_d_id, h_c_w_id, h_d_id, h_w_id, h_date, h_amount, h_data)
             VALUES (?, ?, ?, ?, ?, {NOW}, ? * 0.01, ?)"
        );
        self.run(&sql, &[customer, D, home, D, W, cents, Text("house 1    area 3")]).await;
    }

    async fn order_status(&mut self, customer: Customer) {
        let customer = self.find(W, customer).await;
        let sql = "SELECT c_balance, c_first, c_middle, c_last FROM customer WHERE c_w_id = ? AND c_d_id = ? AND c_id = ?";
        self.run(sql, &[W, D, customer]).await;
        let sql =
            "SELECT o_id, o_entry_d, o_carrier_id FROM orders WHERE o_w_id = ? AND o_d_id = ? AND o_c_id = ?
                   ORDER BY o_id DESC LIMIT 1";
        let order = Int(self.numbers(sql, &[W, D, customer]).await[0]);
        let sql = "SELECT ol_i_id, ol_supply_w_id, ol_quantity, ol_amount, ol_delivery_d FROM order_line
                   WHERE ol_w_id = ? AND ol_d_id = ? AND ol_o_id = ? ORDER BY ol_number";
        self.run(sql, &[W, D, order]).await;
    }

    async fn delivery(&mut self) {
        for district in (1..=10).map(Int) {
            let sql = "SELECT no_o_id FROM new_order WHERE no_w_id = ? AND no_d_id = ? ORDER BY no_o_id LIMIT 1 FOR UPDATE";
            let Some(order) = self.numbers(sql, &[W, district]).await.pop().map(Int) else { continue };
            let key = [W, district, order];
            self.run("DELETE FROM new_order WHERE no_w_id = ? AND no_d_id = ? AND no_o_id = ?", &key).await;
            let this_order = "WHERE o_w_id = ? AND o_d_id = ? AND o_id = ?";
            let customer =
                Int(self.numbers(&format!("SELECT o_c_id FROM orders {this_order}"), &key).await[0]);
            self.run(&format!("UPDATE orders SET o_carrier_id = 7 {this_order}"), &key).await;
            let its_lines = "WHERE ol_w_id = ? AND ol_d_id = ? AND ol_o_id = ?";
            self.run(&format!("UPDATE order_line SET ol_delivery_d = {NOW} {its_lines}"), &key).await;
            let sql = format!(
                "UPDATE customer SET c_balance = c_balance + (SELECT SUM(ol_amount) FROM order_line {its_lines}),
                 c_delivery_cnt = c_delivery_cnt + 1 WHERE c_w_id = ? AND c_d_id = ? AND c_id = ?"
            );
            self.run(&sql, &[W, district, order, W, district, customer]).await;
        }
    }

    async fn stock_level(&mut self) {
        let next =
            self.numbers("SELECT d_next_o_id FROM district WHERE d_w_id = ? AND d_id = ?", &[W, D]).await[0];
        let sql = "SELECT COUNT(DISTINCT s_i_id) FROM order_line, stock WHERE ol_w_id = ? AND ol_d_id = ?
                   AND ol_o_id >= ? AND ol_o_id < ? AND s_w_id = ol_w_id AND s_i_id = ol_i_id AND s_quantity < ?";
        assert_eq!(self.numbers(sql, &[W, D, Int(next - 20), Int(next), Int(15)]).await, [4]);
    }
}

async fn load<DB: Driver>(db: &TestDb) -> (TestTc, AtPool<DB>) {
    db.execute(include_str!("tpcc.sql")).await;
    let tc = TestTc::start().await;
    let pool = tc.at_pool(db).await;
    (tc, pool)
}

on_databases!(
    [postgres, mysql, mariadb],
    each_transaction_commits_as_on_plain_sqlx,
    each_transaction_is_undone
);

async fn each_transaction_commits_as_on_plain_sqlx<DB: Driver>(db: TestDb)
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    let reference = TestDb::new(db.kind).await;
    reference.execute(include_str!("tpcc.sql")).await;
    let (plain, (tc, pool)) = (reference.pool::<DB>().await, load::<DB>(&db).await);
    for (job, _) in JOBS {
        let expected = Terminal::work(Local::Plain(plain.begin().await.unwrap()), job).await;
        let tx = tc.client.begin("tpcc").await.unwrap();
        let seen =
            tx.scope(async { Terminal::work(Local::Wrapped(pool.begin().await.unwrap()), job).await }).await;
        tx.commit().await.unwrap();
        assert_eq!(seen, expected, "{job:?}");
        tc.settled(&[&db]).await;
        reference.snapshot().await.assert_same(&db.snapshot().await);
    }
}

/// Each alone, and then all as the branches of one global transaction.
async fn each_transaction_is_undone<DB: Driver>(db: TestDb)
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    let (tc, pool) = load::<DB>(&db).await;
    let start = db.snapshot().await;
    for jobs in JOBS.chunks(1).chain([&JOBS[..]]) {
        let tx = tc.client.begin("tpcc").await.unwrap();
        for &(job, _) in jobs {
            tx.scope(async { Terminal::work(Local::Wrapped(pool.begin().await.unwrap()), job).await }).await;
        }
        assert_eq!(start != db.snapshot().await, jobs.iter().any(|&(_, writes)| writes), "{jobs:?}");
        tx.rollback().await;
        tc.settled(&[&db]).await;
        start.assert_same(&db.snapshot().await);
    }
}
