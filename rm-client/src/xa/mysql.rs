//! XA on MySQL and MariaDB.

use sqlx::{
    MySql, MySqlConnection, Row,
    mysql::{MySqlDatabaseError, MySqlRow},
};
use tutti_sql::{
    Refusal,
    mysql::lexical_rules,
    xa::{self, Name, Owner},
};

use super::dialect::{Server, XaDialect};
use crate::error::refused;

const XAER_NOTA: u16 = 1397;
/// What `XA RECOVER` fails with for want of its privilege.
const DENIED: [u16; 2] = [1227, 1401];

fn number(error: &sqlx::Error) -> Option<u16> {
    Some(error.as_database_error()?.try_downcast_ref::<MySqlDatabaseError>()?.number())
}

impl XaDialect for MySql {
    async fn inspect(conn: &mut MySqlConnection) -> sqlx::Result<Server> {
        match sqlx::raw_sql(xa::MYSQL_PREPARED).execute(&mut *conn).await {
            Err(error) if number(&error).is_some_and(|number| DENIED.contains(&number)) => {
                let cause = "the account may not list prepared transactions, so none could be recovered";
                return Err(refused(Refusal::new(cause, "GRANT XA_RECOVER_ADMIN ON *.* to it")));
            }
            listed => listed?,
        };
        let mut server = Server { syntax: lexical_rules(""), detaches: false };
        for row in sqlx::raw_sql(xa::MYSQL_SETTINGS).fetch_all(conn).await? {
            match (row.try_get_unchecked(0)?, row.try_get_unchecked::<&str, _>(1)?) {
                ("sql_mode", mode) => server.syntax = lexical_rules(mode),
                (_, detaches) => server.detaches = detaches == "ON",
            }
        }
        Ok(server)
    }

    /// No ordinary account can ask, and even a plain query may write through a view's function.
    async fn has_only_read(_: &mut MySqlConnection) -> sqlx::Result<bool> {
        Ok(false)
    }

    async fn prepared(conn: &mut MySqlConnection, owner: Owner) -> sqlx::Result<Vec<Name>> {
        let read = |row: &MySqlRow| {
            let (format, gtrid_length) = (row.try_get_unchecked(0)?, row.try_get_unchecked(1)?);
            Ok(owner.read_recovered(format, gtrid_length, row.try_get_unchecked(3)?))
        };
        let rows = sqlx::raw_sql(xa::MYSQL_PREPARED).fetch_all(conn).await?;
        rows.iter().filter_map(|row| read(row).transpose()).collect()
    }

    fn is_not_prepared(error: &sqlx::Error) -> bool {
        number(error) == Some(XAER_NOTA)
    }
}
