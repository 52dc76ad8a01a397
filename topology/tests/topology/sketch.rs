//! A grid that is kept in memory alone.

use std::collections::BTreeMap;
use std::io;

use wattmesh_protocol::Millis;
use wattmesh_topology::{
    Cells, Content, Draft, Edit, Entity, History, Network, Refusal, Revision, Snapshot, revisions, view,
};

#[derive(Debug, Default)]
pub struct Sketch {
    pub network: Network,
    histories: BTreeMap<Entity, History>,
}

impl Sketch {
    pub fn import(&mut self, time: Millis, snapshot: Snapshot) -> Result<Draft, Refusal> {
        self.take(time, Content::Snapshot(snapshot))
    }

    pub fn edit(&mut self, time: Millis, edit: Edit) -> Result<Draft, Refusal> {
        self.take(time, Content::Edit(edit))
    }

    fn take(&mut self, time: Millis, content: Content) -> Result<Draft, Refusal> {
        let draft = Draft::new(content, self.network.at(time), self)?;
        self.network.apply(time, draft.covers, &draft.bytes);
        for Revision { entity, cells } in revisions(&draft.bytes) {
            let history = self.histories.entry(entity).or_default();
            cells.into_iter().for_each(|(cell, _)| history.insert(cell));
        }
        Ok(draft)
    }

    pub fn show(&self, time: Millis) -> Snapshot {
        view::show(self.network.at(time), self).expect("reading memory cannot fail")
    }
}

impl Cells for Sketch {
    fn history(&self, entity: &Entity) -> io::Result<History> {
        Ok(self.histories.get(entity).cloned().unwrap_or_default())
    }

    fn histories(&self) -> impl Iterator<Item = io::Result<(Entity, History)>> {
        self.histories.iter().map(|(entity, history)| Ok((entity.clone(), history.clone())))
    }
}
