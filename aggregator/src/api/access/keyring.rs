//! Checks tokens and session cookies against this node's copy of the book.
//!
//! A cookie is `1:NAME:BEGAN:SIGNATURE`. The signature's key is the token in `token_file`, which a cluster's nodes
//! share, and it covers the named token's hash. So every node knows a session, and it ends with its token.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use ring::hmac;
use subtle::ConstantTimeEq;
use tokio::sync::{Mutex, watch};
use tokio::time::timeout;

use super::book::{Book, Hash};
use super::tokens::{PREFIX, ReadBook};
use super::{Caller, ROOT, Role, Token, encode};
use crate::hub::{Call, Hub, Unavailable};
use crate::layout::HOME;

pub const SESSION: SignedDuration = SignedDuration::from_hours(12);
/// How long a cluster's node trusts its copy, and so how long a token outlives its revocation there.
const FRESH_FOR: Duration = Duration::from_secs(2);
const HOME_WITHIN: Duration = Duration::from_secs(5);

pub struct Keyring {
    hub: Arc<Hub>,
    root: Hash,
    key: hmac::Key,
    copy: watch::Sender<Arc<Book>>,
    /// When the copy was asked for. Its lock makes one call to home serve all who wait.
    asked: Mutex<Option<Instant>>,
}

impl Keyring {
    pub fn new(hub: Arc<Hub>, root: &str) -> Keyring {
        let (key, (copy, asked)) = (hmac::Key::new(hmac::HMAC_SHA256, root.as_bytes()), Default::default());
        Keyring { hub, root: Hash::of(root), key, copy, asked }
    }

    pub fn sign(&self, text: &str) -> String {
        encode(hmac::sign(&self.key, text.as_bytes()).as_ref())
    }

    /// On a single node every change passes through here, so a copy never grows old.
    async fn book(&self, oldest: Duration) -> Result<Arc<Book>, Unavailable> {
        let now = Instant::now();
        let fetch = async {
            let mut asked = self.asked.lock().await;
            if !asked.is_some_and(|at| self.hub.layout.is_single() || at + oldest >= now) {
                let at = Instant::now();
                self.copy.send_replace(Arc::new(self.hub.call(HOME, ReadBook).await?));
                *asked = Some(at);
            }
            Ok(self.copy.borrow().clone())
        };
        let too_slow =
            |_| Unavailable { partition: HOME, cause: "it has the tokens, and gives no answer".into() };
        timeout(HOME_WITHIN, fetch).await.map_err(too_slow)?
    }

    /// Has home change the book. This node knows of it by the next request.
    pub async fn change<C: Call>(&self, call: C) -> Result<C::Reply, Unavailable> {
        let mut asked = self.asked.lock().await;
        *asked = None;
        self.hub.call(HOME, call).await
    }

    /// Looks again before it refuses, since the token may have just been made on another node.
    async fn find(
        &self,
        pick: impl Fn(&Book) -> Option<(Hash, &Token)>,
    ) -> Result<Option<(Hash, Role, Arc<str>)>, Unavailable> {
        for oldest in [FRESH_FOR, Duration::ZERO] {
            if let Some((hash, token)) = pick(&*self.book(oldest).await?) {
                let is_valid = token.expires.is_none_or(|end| Timestamp::now() < end);
                return Ok(is_valid.then(|| (hash, token.role, token.name.clone())));
            }
        }
        Ok(None)
    }

    pub async fn bearer(&self, secret: &str) -> Result<Option<Caller>, Unavailable> {
        let hash = Hash::of(secret);
        if hash.0.ct_eq(&self.root.0).into() {
            return Ok(Some(Caller { name: ROOT.into(), role: Role::Admin, session: None }));
        }
        if !secret.starts_with(PREFIX) {
            return Ok(None);
        }
        let found = self.find(|book| Some((hash, book.tokens.get(&hash)?))).await?;
        Ok(found.map(|(_, role, name)| Caller { name, role, session: None }))
    }

    pub fn cookie(&self, name: &str, hash: Hash, began: Timestamp) -> String {
        let claim = format!("1:{name}:{}", began.as_nanosecond());
        format!("{claim}:{}", self.sign(&format!("{claim}:{}", encode(&hash.0))))
    }

    pub async fn session(&self, cookie: &str) -> Result<Option<Caller>, Unavailable> {
        let ["1", name, began, _] = cookie.split(':').collect::<Vec<_>>()[..] else { return Ok(None) };
        let began = began.parse().ok().and_then(|began| Timestamp::from_nanosecond(began).ok());
        let Some(began) = began.filter(|began| Timestamp::now().duration_since(*began) < SESSION) else {
            return Ok(None);
        };
        let found = if name == ROOT {
            // While home is away, the logouts that were last heard of must do.
            _ = timeout(FRESH_FOR / 2, self.book(FRESH_FOR)).await;
            Some((self.root, Role::Admin, ROOT.into()))
        } else {
            self.find(|book| book.named(name)).await?
        };
        let is_signed = |hash| self.cookie(name, hash, began).as_bytes().ct_eq(cookie.as_bytes()).into();
        let found = found.filter(|(hash, ..)| is_signed(*hash) && !self.copy.borrow().has_ended(name, began));
        Ok(found.map(|(_, role, name)| Caller { name, role, session: Some(began) }))
    }
}
