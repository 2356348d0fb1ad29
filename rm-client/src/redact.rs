//! Describes errors for logs and reasons. A database's own words may quote row values, so they are left
//! out unless they are known to hold only names.

use sqlx::error::DatabaseError;

use crate::Error;

/// `error` without any row value: its code, and the table and constraint where the database names them.
pub(crate) fn redacted(error: &sqlx::Error) -> String {
    use sqlx::Error::*;
    match error {
        Database(rejection) if Error::of(error).is_none() => describe(rejection.as_ref()),
        Database(_) | Io(_) | Tls(_) | PoolTimedOut | PoolClosed | WorkerCrashed | RowNotFound => {
            error.to_string()
        }
        Encode(_) => "a value could not be encoded".into(),
        Decode(_) | ColumnDecode { .. } => "a value could not be decoded".into(),
        // A protocol error may show the bytes of a row.
        _ => "the driver met an answer that it did not expect".into(),
    }
}

fn describe(error: &dyn DatabaseError) -> String {
    let code = error.code().unwrap_or_default();
    #[cfg(feature = "mysql")]
    if let Some(error) = error.try_downcast_ref::<sqlx::mysql::MySqlDatabaseError>() {
        return format!(
            "error {} ({code}){}",
            error.number(),
            mysql_names(error.number(), &code, error.message())
        );
    }
    // Busy, read-only, full, and the built-in constraints: CHECK, FOREIGN KEY, NOT NULL, PRIMARY KEY, UNIQUE.
    #[cfg(feature = "sqlite")]
    if error.try_downcast_ref::<sqlx::sqlite::SqliteError>().is_some()
        && matches!(&*code, "5" | "8" | "13" | "275" | "787" | "1299" | "1555" | "2067")
    {
        return format!("error {code}: {}", error.message());
    }
    let constraint = error.constraint().map(|name| format!(" on {name}")).unwrap_or_default();
    let table = error.table().map(|name| format!(" in {name}")).unwrap_or_default();
    format!("error {code}{constraint}{table}")
}

/// MySQL gives names only inside its message.
#[cfg(feature = "mysql")]
fn mysql_names(number: u16, sqlstate: &str, message: &str) -> String {
    // The pairs are the server's own: SIGNAL can give any number, but its SQLSTATE is 45000 by convention.
    match (number, sqlstate) {
        // "Duplicate entry 'VALUE' for key 'NAME'"
        (1062, "23000") => {
            message.rsplit_once("' for key ").map(|(_, key)| format!(" on {key}")).unwrap_or_default()
        }
        // NOT NULL, foreign keys and MariaDB's CHECK; lock waits, read-only, no default and MySQL's CHECK; rights.
        (1048 | 1451 | 1452 | 4025, "23000") | (1205 | 1290 | 1364 | 3819, "HY000") | (1142, "42000") => {
            format!(": {message}")
        }
        _ => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drivers_words_are_kept_only_where_they_cannot_quote_a_row() {
        let quoting = [
            sqlx::Error::Protocol("secret".into()),
            sqlx::Error::Decode("secret".into()),
            sqlx::Error::Encode("secret".into()),
            sqlx::Error::ColumnDecode { index: "0".into(), source: "secret".into() },
        ];
        assert!(quoting.iter().all(|error| !redacted(error).contains("secret")));
        assert!(redacted(&std::io::Error::other("connection reset").into()).contains("connection reset"));
        assert!(redacted(&Error::Spoiled("it has ended").into()).contains("it has ended"));
    }

    #[cfg(feature = "mysql")]
    #[test]
    fn a_mysql_message_gives_up_its_names_and_not_its_values() {
        let duplicate = "Duplicate entry 'a' for key 'secret' for key 'users.email'";
        assert_eq!(mysql_names(1062, "23000", duplicate), " on 'users.email'");
        assert_eq!(mysql_names(1366, "HY000", "Incorrect integer value: 'secret'"), "");
        assert_eq!(mysql_names(1452, "45000", "a trigger says secret"), "");
    }
}
