//! SQLite, which a Windows build has only with the `make-pack` feature.

use anyhow::Result;
use camino::Utf8Path;

/// Gets each row's columns as bytes: text as UTF-8, numbers as digits.
pub type EachRow<'a> = &'a mut dyn FnMut(&[&[u8]]) -> Result<()>;

pub use backend::{AVAILABLE, Database};

#[cfg(any(unix, feature = "make-pack"))]
mod backend {
    use std::borrow::Cow;

    use rusqlite::types::ValueRef;
    use rusqlite::{Connection, OpenFlags};

    use super::*;

    pub const AVAILABLE: bool = true;

    pub struct Database(Connection);

    impl Database {
        /// One consistent view, with the rows that a running writer still has in its WAL.
        pub fn open_read_only(path: &Utf8Path) -> Result<Self> {
            let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
            connection.execute_batch("BEGIN")?;
            Ok(Self(connection))
        }

        pub fn create(path: &Utf8Path) -> Result<Self> {
            Ok(Self(Connection::open(path)?))
        }

        /// Runs one statement, with `parameters` as text.
        pub fn run(&self, sql: &str, parameters: &[&str], each: EachRow<'_>) -> Result<()> {
            let mut statement = self.0.prepare(sql)?;
            let width = statement.column_count();
            let mut rows = statement.query(rusqlite::params_from_iter(parameters))?;
            while let Some(row) = rows.next()? {
                let mut columns = Vec::new();
                for index in 0..width {
                    columns.push(match row.get_ref(index)? {
                        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Cow::Borrowed(bytes),
                        ValueRef::Integer(number) => Cow::Owned(number.to_string().into_bytes()),
                        ValueRef::Null | ValueRef::Real(_) => Cow::Borrowed(&[][..]),
                    });
                }
                each(&columns.iter().map(|column| &**column).collect::<Vec<_>>())?;
            }
            Ok(())
        }
    }
}

#[cfg(not(any(unix, feature = "make-pack")))]
mod backend {
    use super::*;

    pub const AVAILABLE: bool = false;

    pub enum Database {}

    impl Database {
        pub fn open_read_only(_path: &Utf8Path) -> Result<Self> {
            anyhow::bail!("this build has no SQLite")
        }

        pub fn create(path: &Utf8Path) -> Result<Self> {
            Self::open_read_only(path)
        }

        pub fn run(&self, _sql: &str, _parameters: &[&str], _each: EachRow<'_>) -> Result<()> {
            match *self {}
        }
    }
}
