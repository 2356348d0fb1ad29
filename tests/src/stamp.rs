//! Macros that make one test of a function for each database.

/// Makes the tests `NAME::postgres`, `NAME::mysql`, `NAME::mariadb` and `NAME::sqlite` of each function.
/// Those that need a server are marked as ignored.
///
/// - `on_every_database!(a, b)` takes `async fn a<DB: Driver>(db: TestDb)`.
/// - `on_every_database!(kind: a, b)` takes `async fn a(kind: Kind)`.
#[macro_export]
macro_rules! on_every_database {
    ($($tests:tt)+) => { $crate::on_databases!([postgres, mysql, mariadb, sqlite], $($tests)+); };
}

/// As [`on_every_database!`], for some of them: `on_databases!([mysql, mariadb], a, b)`.
#[macro_export]
macro_rules! on_databases {
    ($databases:tt, kind: $($test:ident),+ $(,)?) => { $($crate::on_databases!(@module kind $test $databases);)+ };
    ($databases:tt, $($test:ident),+ $(,)?) => { $($crate::on_databases!(@module db $test $databases);)+ };

    (@module $form:ident $test:ident [$($database:ident),+]) => {
        mod $test { $($crate::on_databases!(@test $database $form $test);)+ }
    };

    (@test postgres $($rest:tt)+) => {
        #[test]
        #[ignore = "needs PostgreSQL: use tests/run"]
        fn postgres() { $crate::on_databases!(@call Postgres Postgres $($rest)+) }
    };
    (@test mysql $($rest:tt)+) => {
        #[test]
        #[ignore = "needs MySQL: use tests/run"]
        fn mysql() { $crate::on_databases!(@call MySql MySql $($rest)+) }
    };
    (@test mariadb $($rest:tt)+) => {
        #[test]
        #[ignore = "needs MariaDB: use tests/run"]
        fn mariadb() { $crate::on_databases!(@call MariaDb MySql $($rest)+) }
    };
    (@test sqlite $($rest:tt)+) => {
        #[test]
        fn sqlite() { $crate::on_databases!(@call Sqlite Sqlite $($rest)+) }
    };

    (@call $kind:ident $driver:ident kind $test:ident) => { $crate::run_test(super::$test($crate::Kind::$kind)) };
    (@call $kind:ident $driver:ident db $test:ident) => {
        $crate::run_test(async { super::$test::<::sqlx::$driver>($crate::TestDb::new($crate::Kind::$kind).await).await })
    };
}
