//! The calls that create, list and revoke tokens.

use anyhow::{Result, anyhow, ensure};
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use ring::rand::{SystemRandom, generate};
use serde::{Deserialize, Serialize};
use wattmesh_node::clock;
use wattmesh_protocol::timestamp;

use super::book::{Book, Change, Hash};
use super::gate::SharedGate;
use super::{Caller, IssuedToken, NewToken, ROOT, Token, encode};
use crate::api::{Answer, Failure, Operation, Routes, Shared, wrong};
use crate::hub::errands::Errand;
use crate::layout::HOME;
use crate::partition::command::Command;
use crate::partition::writer::Writer;

/// It lets a scanner for leaked secrets know one.
pub const PREFIX: &str = "wattmesh_";
const MAX_TOKENS: usize = 1000;

pub(in crate::api) fn routes() -> Routes {
    Routes::default()
        .with(Operation::get("/tokens", "List the named tokens").json(list))
        .with(Operation::post("/tokens", "Create a token").json(create))
        .with(Operation::delete("/tokens/{name}", "Revoke a token, and end its sessions").json(revoke))
}

pub fn check_name(name: &str) -> Result<()> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    ensure!(
        name.len() <= 63
            && name.starts_with(is_plain)
            && name.chars().all(|c| is_plain(c) || "._@-".contains(c)),
        "a token's name has up to 63 lower-case letters and digits, and . _ @ - after the first"
    );
    Ok(())
}

async fn list(State(hub): Shared) -> Answer<Vec<Token>> {
    let mut tokens: Vec<_> = hub.call(HOME, ReadBook).await?.tokens.into_values().collect();
    tokens.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(Json(tokens))
}

async fn create(
    Extension(gate): SharedGate,
    caller: Caller,
    Json(NewToken { name, role, length }): Json<NewToken>,
) -> Answer<IssuedToken> {
    caller.require_bearer()?;
    check_name(&name).map_err(wrong)?;
    let random = generate::<[u8; 32]>(&SystemRandom::new()).map_err(|_| anyhow!("there is no randomness"))?;
    let (secret, now) = (format!("{PREFIX}{}", encode(&random.expose())), clock::wall());
    let expires = length.map(|length| timestamp(now + length.0));
    let token = Token { name, role, created: timestamp(now), created_by: caller.name, expires };
    match gate.keyring.change(Grant(Hash::of(&secret), token.clone())).await? {
        Ok(()) => Ok(Json(IssuedToken { token, secret })),
        Err(cause) => Err(Failure(StatusCode::CONFLICT, anyhow!(cause))),
    }
}

async fn revoke(Extension(gate): SharedGate, Path(name): Path<String>) -> Answer<Token> {
    let cause = match gate.keyring.change(Revoke(name.clone())).await? {
        Some(token) => return Ok(Json(token)),
        None if name == ROOT => anyhow!("{ROOT} is the token in `token_file`; replace that file and restart"),
        None => anyhow!("there is no token named {name}"),
    };
    Err(Failure(StatusCode::NOT_FOUND, cause))
}

#[derive(Serialize, Deserialize)]
pub struct ReadBook;

impl Errand for ReadBook {
    const NAME: &'static str = "read-tokens";
    type Reply = Book;

    fn run(self, writer: &mut Writer) -> Result<Book> {
        Ok(writer.store.access.clone())
    }
}

#[derive(Serialize, Deserialize)]
pub struct Grant(Hash, Token);

impl Errand for Grant {
    const NAME: &'static str = "grant-token";
    type Reply = Result<(), String>;

    fn run(self, writer: &mut Writer) -> Result<Self::Reply> {
        let (Grant(hash, token), book) = (self, &writer.store.access);
        Ok(match &*token.name {
            ROOT => Err(format!("{ROOT} is the name of the token in `token_file`")),
            name if book.named(name).is_some() => {
                Err(format!("there is already a token named {name}; revoke it"))
            }
            _ if book.tokens.len() >= MAX_TOKENS => Err(format!("there are {MAX_TOKENS} tokens already")),
            _ => writer.propose(vec![Command::ChangeAccess(Change::Grant(hash, token))]).map(|_| Ok(()))?,
        })
    }
}

#[derive(Serialize, Deserialize)]
pub struct Revoke(String);

impl Errand for Revoke {
    const NAME: &'static str = "revoke-token";
    type Reply = Option<Token>;

    fn run(self, writer: &mut Writer) -> Result<Option<Token>> {
        let Some((hash, token)) = writer.store.access.named(&self.0) else { return Ok(None) };
        let token = token.clone();
        writer.propose(vec![Command::ChangeAccess(Change::Revoke(hash))]).map(|_| Some(token))
    }
}
