//! `wattmesh token`.

use std::io::{self, Write};
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use wattmesh_aggregator::api::{IssuedToken, NewToken, Role, Token, check_token_name};
use wattmesh_protocol::Period;

use crate::client::Client;
use crate::table::{Format, print, table};

#[derive(clap::Subcommand)]
pub enum Tokens {
    /// Print a new token. Only its hash is kept, so it cannot be shown again
    Create {
        /// Who or what will use it; changes are recorded under this name
        name: Arc<str>,
        /// viewer, who reads whatever shows no secret, or admin
        #[arg(long, value_parser = role)]
        role: Role,
        /// Such as 8h or 90d [default: until it is revoked]
        #[arg(long = "for", value_name = "DURATION")]
        length: Option<Period>,
    },
    /// List the named tokens
    List {
        #[arg(long, value_enum, default_value_t = Format::Table)]
        format: Format,
    },
    /// Make a token and its sessions stop working
    Revoke { name: String },
}

fn role(text: &str) -> Result<Role, &'static str> {
    [Role::Viewer, Role::Admin]
        .into_iter()
        .find(|role| role.to_string() == text)
        .ok_or("expected viewer or admin")
}

impl Tokens {
    pub fn run(self, client: &Client) -> Result<()> {
        let mut out = io::stdout().lock();
        match self {
            Tokens::Create { name, role, length } => {
                let IssuedToken { token, secret } =
                    client.post("tokens", &NewToken { name, role, length })?;
                eprintln!("Created {role} token {}. Keep it: it cannot be shown again.", token.name);
                writeln!(out, "{secret}")?;
            }
            Tokens::List { format } => {
                let tokens: Vec<Token> = client.fetch("tokens", &())?;
                let header = ["NAME", "ROLE", "CREATED (UTC)", "EXPIRES", "CREATED BY"];
                print(format, &tokens, || table(header, tokens.iter().map(row)))?;
            }
            Tokens::Revoke { name } => {
                check_token_name(&name)?;
                let Token { name, .. } = client.delete(&format!("tokens/{name}"))?;
                writeln!(out, "Revoked {name}.")?;
            }
        }
        Ok(())
    }
}

fn row(Token { name, role, created, created_by, expires }: &Token) -> [String; 5] {
    let minute = |time: &Timestamp| time.strftime("%F %R").to_string();
    let expires = match expires {
        Some(end) if *end <= Timestamp::now() => "expired".into(),
        end => end.as_ref().map_or("never".into(), minute),
    };
    [name.to_string(), role.to_string(), minute(created), expires, created_by.to_string()]
}
