//! Partitions tally their meters only once some grid has one, so a mesh with none pays nothing.

use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::hub::errands::Errand;
use crate::hub::{Hub, Unavailable};
use crate::partition::command::Command;
use crate::partition::writer::Writer;

#[derive(Clone, Serialize, Deserialize)]
pub struct StartTallies;

impl Errand for StartTallies {
    const NAME: &'static str = "start-tallies";
    type Reply = ();

    fn run(self, writer: &mut Writer) -> Result<()> {
        if writer.store.state.detection.tallies.is_none() {
            writer.propose(vec![Command::StartTallies])?;
        }
        Ok(())
    }
}

pub async fn start(hub: &Arc<Hub>) -> Result<(), Unavailable> {
    hub.call_each(hub.layout.with_readings(), StartTallies).await.map(drop)
}
