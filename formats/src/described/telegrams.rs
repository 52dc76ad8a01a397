//! Captures of a meter's P1 or SML port.

use serde::{Deserialize, Serialize};
use wattmesh_protocol::Flags;

use super::{Out, SelfDescribing};
use crate::telegram::{Dialect, Flaw, Front, Repeats, is_p1, is_sml};

pub type P1 = Capture<false>;
pub type Sml = Capture<true>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Capture<const IS_SML: bool> {
    sender: Option<String>,
    repeats: Repeats,
}

impl<const IS_SML: bool> SelfDescribing for Capture<IS_SML> {
    fn recognises(line: &[u8]) -> bool {
        if IS_SML { is_sml(line) } else { is_p1(line) }
    }

    fn take(&mut self, bytes: &[u8], finished: bool, out: &mut Out<'_, '_>) -> Result<usize, String> {
        let zone = out.hints().timezone.clone().map(|zone| zone.0);
        let dialect = if IS_SML { Dialect::Sml } else { Dialect::P1 { key: None, zone } };
        let (length, mut telegram) = match dialect.front(bytes, finished) {
            // A capture ends wherever it was stopped.
            Front::Unfinished => return Ok(0),
            Front::Noise(length) => return Ok(length),
            Front::Frame(_, Err(Flaw::NoKey)) if self.sender.is_none() => {
                return Err("its telegrams are encrypted; a `p1` source with a `key_file` reads them".into());
            }
            Front::Frame(length, Err(flaw)) => {
                out.bad(flaw.to_string());
                return Ok(length);
            }
            Front::Frame(length, Ok(telegram)) => (length, telegram),
        };
        self.repeats.remove(&mut telegram);
        telegram.bad_fields.into_iter().for_each(|cause| out.bad(cause));
        for value in telegram.values {
            let series =
                out.labelled_series(None, &value.channel, &value.unit, value.kind, value.label().as_slice());
            let Some(series) = series else { continue };
            out.push(series, value.taken.or(telegram.time), value.value, Flags::empty());
        }
        self.sender = Some(telegram.sender);
        Ok(length)
    }

    fn describe(&self) -> String {
        let standard = if IS_SML { "SML" } else { "P1" };
        self.sender.as_ref().map_or(format!("{standard} with no whole telegram"), |sender| {
            format!("telegrams of the {sender}")
        })
    }
}
