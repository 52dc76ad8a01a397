//! In place of `reader`. Such a build meets a topic only in a plan that another build took.

use super::{Bookmark, Haul, Outage, Settings};
use crate::destinations::Site;

pub struct Reader {
    pub settings: Settings,
}

impl Reader {
    pub fn start(_: &Settings, _: &Site, _: &Bookmark) -> Result<Reader, Outage> {
        Err(Outage(crate::kafka::NOT_BUILT.into()))
    }

    pub fn lag(&self, _: &Bookmark) -> u64 {
        0
    }

    pub fn read(&mut self, _: &mut Bookmark) -> Result<Option<Haul>, Outage> {
        Ok(None)
    }
}
