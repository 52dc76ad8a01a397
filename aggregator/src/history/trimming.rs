//! Trims the logs of what the history has and no feed has yet to read. The node that has home does it for all.
//!
//! A plan that is made meanwhile loses nothing. One that starts now has its place after the seams that were
//! asked for first, and one that looks back reads the history up to a later seam.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use wattmesh_node::disk::Cursor;

use super::calls::{Seam, ShowSeam, Trim};
use crate::hub::Hub;
use crate::layout::HOME;
use crate::partition::Partition;
use crate::partition::bulletin::Logs;
use crate::partition::record::{Event, Item};
use crate::plans::ShowNeeds;

/// By partition, the place before which nothing is needed.
type Releases = BTreeMap<u8, Cursor>;

/// For as long as the node runs.
pub async fn keep_trimming(hub: Arc<Hub>) {
    let (mut releases, mut failures) = (Releases::new(), 0u64);
    loop {
        tokio::time::sleep(hub.history.every.into()).await;
        let Some(home) = hub.local(HOME) else { continue };
        let outcome = trim(&hub, &home, &mut releases).await;
        failures = if outcome.is_ok() { 0 } else { failures + 1 };
        // Any takeover makes a few.
        if let Some(error) = outcome.err().filter(|_| failures == 30) {
            log::warn!("the log is not being trimmed: {error:#}");
        }
    }
}

async fn trim(hub: &Arc<Hub>, home: &Partition, releases: &mut Releases) -> Result<()> {
    let (end, seams) = (home.logs.ends().readings, hub.call_each(hub.layout.all(), ShowSeam).await?);
    let trimmable: Vec<_> =
        hub.layout.all().filter(|&number| seams[usize::from(number)].is_trimmable).collect();
    if trimmable.is_empty() {
        return Ok(());
    }
    let needed =
        hub.call_each(hub.layout.all(), ShowNeeds).await?.into_iter().flatten().fold(end, Cursor::min);
    *releases = match (hub.layout.is_single(), releases.clone()) {
        (true, _) => [(HOME, needed.min(seams[0].through))].into(),
        (false, so_far) => {
            home.read(Cursor::default(), move |logs| follow(logs, so_far, needed, &seams)).await?
        }
    };
    for (&partition, &release) in releases.iter().filter(|(partition, _)| trimmable.contains(partition)) {
        hub.call(partition, Trim(release)).await?;
    }
    Ok(())
}

/// In a cluster, feeds have their places in home's log, which says where the readings are in the others.
fn follow(mut logs: Logs, mut releases: Releases, needed: Cursor, seams: &[Seam]) -> Result<Releases> {
    let reader = &mut logs.readings;
    reader.seek(reader.start()?.max(releases.get(&HOME).copied().unwrap_or_default()));
    while let Some(entry) = reader.next::<Item>(needed)? {
        if let Some(Item::Event(Event::Gathered(stretches))) = entry.record {
            let through = |partition: u8| seams[usize::from(partition)].through;
            if stretches.iter().any(|(partition, new)| new.end.items > through(*partition).items) {
                break;
            }
            releases.extend(
                stretches.into_iter().map(|(partition, new)| (partition, new.end.min(through(partition)))),
            );
        }
        releases.insert(HOME, entry.end);
    }
    Ok(releases)
}
