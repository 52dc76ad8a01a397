//! Tables from queries to PostgreSQL, all in one read-only transaction.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Config, SimpleQueryMessage};
use wattmesh_formats::Decimal;
use wattmesh_node::identity::outside_tls;

use crate::Import;
use crate::table::Table;
use crate::tls::Tls;

const CONNECT_WITHIN: Duration = Duration::from_secs(10);
const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL statement_timeout = '10min'";

/// It has no `Debug`, for the sake of the password.
pub struct Database {
    pub url: String,
    pub password: Option<String>,
    /// The server's authority, in place of the system's.
    pub ca_file: Option<PathBuf>,
}

/// `SQL`, or `NAME=SQL` where the name says what the rows are, as a file's would.
#[derive(Clone, Debug)]
pub struct Query {
    name: String,
    sql: String,
}

impl From<&str> for Query {
    fn from(text: &str) -> Query {
        let is_name = |(name, _): &(&str, &str)| name.chars().all(|c| c.is_alphanumeric() || c == '_');
        let (name, sql) = text.split_once('=').filter(is_name).unwrap_or(("", text));
        Query { name: name.into(), sql: sql.into() }
    }
}

/// The server's own words, which the error's text leaves out.
fn explain(error: tokio_postgres::Error) -> anyhow::Error {
    error
        .as_db_error()
        .map(|said| anyhow!("the server said: {}", said.message()))
        .unwrap_or_else(|| error.into())
}

impl Database {
    /// No error quotes the URL, lest it hold a password after all.
    fn config(&self) -> Result<Config> {
        // TLS always checks the certificate and its name here.
        let url = self
            .url
            .replace("sslmode=verify-full", "sslmode=require")
            .replace("sslmode=verify-ca", "sslmode=require");
        let mut config: Config = url.parse().ok().context(
            "expected a URL such as postgres://reader@db.example.com/gis; an authority goes in --ca-file",
        )?;
        ensure!(
            config.get_password().is_none(),
            "the URL has a password, which others could see; use --password-file or PGPASSWORD"
        );
        ensure!(!config.get_hosts().is_empty(), "the URL names no host");
        let is_local = |host: &Host| match host {
            Host::Tcp(name) => name == "localhost" || name.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback()),
            Host::Unix(_) => true,
        };
        let is_local =
            config.get_hosts().iter().all(is_local) && config.get_hostaddrs().iter().all(IpAddr::is_loopback);
        let mode = match config.get_ssl_mode() {
            SslMode::Prefer if is_local && self.ca_file.is_none() => SslMode::Disable,
            SslMode::Disable => {
                is_local.then_some(SslMode::Disable).context("beyond loopback it needs TLS")?
            }
            _ => SslMode::Require,
        };
        config.ssl_mode(mode).application_name("wattmesh").connect_timeout(CONNECT_WITHIN);
        self.password.iter().for_each(|password| _ = config.password(password));
        Ok(config)
    }

    async fn connect(&self) -> Result<Client> {
        let tls = Tls(Arc::new(outside_tls(self.ca_file.as_deref())?.with_no_client_auth()).into());
        let connected = tokio::time::timeout(CONNECT_WITHIN, self.config()?.connect(tls)).await;
        let (client, connection) = connected.ok().context("it gives no answer")?.map_err(explain)?;
        tokio::spawn(connection);
        client.batch_execute(BEGIN).await.map_err(explain)?;
        Ok(client)
    }
}

impl Import {
    pub fn postgres(&mut self, database: &Database, queries: &[Query]) -> Result<()> {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let client = database.connect().await.context("cannot connect to PostgreSQL")?;
            for (query, number) in queries.iter().zip(1..) {
                let title = if query.name.is_empty() {
                    format!("query {number}")
                } else {
                    format!("query {}", query.name)
                };
                let table = fetch(&client, query, &title).await.context(title)?;
                self.builder.table(&table, Some(Decimal::Point))?;
            }
            Ok(())
        })
    }
}

/// A cursor takes nothing but one query, so none can end the transaction. Its rows come as text, whatever their types.
async fn fetch(client: &Client, Query { name, sql }: &Query, title: &str) -> Result<Table> {
    let statement = client.prepare(sql).await.map_err(explain)?;
    let columns = statement.columns();
    ensure!(!columns.is_empty(), "it must be a SELECT");
    client.execute(&format!("DECLARE import NO SCROLL CURSOR FOR {sql}"), &[]).await.map_err(explain)?;
    let names: Vec<_> = columns.iter().map(|column| column.name()).collect();
    let mut table = Table::new(name, title.into(), "row", &names);
    loop {
        let before = table.len();
        for message in client.simple_query("FETCH 10000 FROM import").await.map_err(explain)? {
            let SimpleQueryMessage::Row(row) = message else { continue };
            let cells = columns.iter().enumerate().map(|(at, column)| match (row.get(at), column.type_()) {
                (Some("t"), &Type::BOOL) => "true",
                (Some(_), &Type::BOOL) => "false",
                (cell, _) => cell.unwrap_or_default(),
            });
            table.push(table.len() as u64 + 1, cells)?;
        }
        if table.len() == before {
            return client.batch_execute("CLOSE import").await.map(|()| table).map_err(explain);
        }
    }
}
