//! An append-only file that tells written from synced.

use crate::chance::Chance;

#[derive(Clone)]
pub struct Disk<T> {
    pub written: Vec<T>,
    synced: usize,
}

impl<T> Disk<T> {
    pub fn new() -> Self {
        Disk { written: Vec::new(), synced: 0 }
    }

    pub fn durable(&self) -> &[T] {
        &self.written[..self.synced]
    }

    pub fn sync(&mut self) {
        self.synced = self.written.len();
    }

    /// A killed process leaves its writes readable but unsynced; a power cut keeps only some.
    pub fn crash(&mut self, chance: &mut Chance) {
        if !chance.one_in(3) {
            self.written.truncate(self.synced + chance.below(self.written.len() - self.synced + 1));
            self.sync();
        }
    }
}
