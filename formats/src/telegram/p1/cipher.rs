//! Telegrams in AES-128-GCM, as in Luxembourg and Austria.
//!
//! ```text
//! DB 08  system title:8  length  30  counter:4  ciphertext  tag:12
//! ```

use std::str::FromStr;

use ring::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use subtle::ConstantTimeEq;

use super::Frame;
use crate::telegram::Flaw;

pub const TAG: u8 = 0xdb;
const LENGTH_AT: usize = 10;
const ENCRYPTED_AND_AUTHENTICATED: u8 = 0x30;
const LUXEMBOURG: u128 = 0x0011_2233_4455_6677_8899_aabb_ccdd_eeff;

/// It has no `Debug`, so that it cannot end up in a log.
#[derive(Clone)]
pub struct Key {
    encryption: u128,
    authentication: u128,
}

impl FromStr for Key {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Key, Self::Err> {
        let key = |word: &str| u128::from_str_radix(word, 16).ok().filter(|_| word.len() == 32);
        match text.split_whitespace().map(key).collect::<Vec<_>>()[..] {
            [Some(encryption)] => Ok(Key { encryption, authentication: LUXEMBOURG }),
            [Some(encryption), Some(authentication)] => Ok(Key { encryption, authentication }),
            _ => Err("expected a key of 32 hexadecimal digits, and perhaps an authentication key below it"),
        }
    }
}

impl Key {
    /// GCM decrypts as it encrypts. ring's own way to open a message takes no tag as short as these.
    fn seal(&self, nonce: [u8; 12], text: &mut [u8]) -> Option<ring::aead::Tag> {
        let key = LessSafeKey::new(UnboundKey::new(&AES_128_GCM, &self.encryption.to_be_bytes()).ok()?);
        let also = [&[ENCRYPTED_AND_AUTHENTICATED][..], &self.authentication.to_be_bytes()].concat();
        key.seal_in_place_separate_tag(Nonce::assume_unique_for_key(nonce), Aad::from(also), text).ok()
    }
}

/// How many bytes after the first state the length.
fn length_bytes(first: u8) -> usize {
    usize::from(first.saturating_sub(0x80))
}

/// Whether they start with an encrypted frame, once that is clear.
pub fn starts(bytes: &[u8]) -> Option<bool> {
    if *bytes.first_chunk()? != [TAG, 8] {
        return Some(false);
    }
    let more = length_bytes(*bytes.get(LENGTH_AT)?);
    Some(more <= 2 && *bytes.get(LENGTH_AT + more + 1)? == ENCRYPTED_AND_AUTHENTICATED)
}

/// Where a frame's counter is, and where it ends.
fn measure(frame: &[u8]) -> (usize, usize) {
    let more = length_bytes(frame[LENGTH_AT]);
    let digits = &frame[LENGTH_AT + more.min(1)..=LENGTH_AT + more];
    let length = digits.iter().fold(0, |length, &digit| length << 8 | usize::from(digit));
    (LENGTH_AT + more + 2, LENGTH_AT + more + 1 + length)
}

/// `None` until its end has come. `read` gives `None` for what is no telegram at all.
pub fn frame(bytes: &[u8], key: Option<&Key>, read: impl Fn(&[u8]) -> Option<Frame>) -> Option<Frame> {
    let (counter, length) = measure(bytes);
    let frame = bytes.get(..length)?;
    let Some(key) = key else { return Some(Err(Flaw::NoKey)) };
    let open = || {
        let (counter, rest) = frame.get(counter..)?.split_first_chunk::<4>()?;
        let (text, stated) = rest.split_last_chunk::<12>()?;
        let (nonce, mut text) = ([&frame[2..LENGTH_AT], counter].concat().try_into().ok()?, text.to_vec());
        key.seal(nonce, &mut text).map(drop)?;
        let is_authentic = key.seal(nonce, &mut text.clone())?.as_ref()[..12].ct_eq(stated).into();
        Some((text, is_authentic))
    };
    Some(open().ok_or(Flaw::Cut).and_then(|(text, is_authentic): (_, bool)| {
        let (_, telegram) = read(&text).unwrap_or(Err(Flaw::WrongKey))?;
        is_authentic.then_some((length, telegram)).ok_or(Flaw::NotAuthentic)
    }))
}
