//! Joins ordered readings from several places into one order, and flags those that repeat a time.

use anyhow::Result;
use wattmesh_protocol::codec::MAX_READINGS;
use wattmesh_protocol::{Flags, Millis, Run, RunMut, Series};

use crate::Chunk;
use crate::sheet::{Place, Sheet, Sheets};

pub struct Merge {
    /// The one that comes first is last.
    heads: Vec<Head>,
    /// After the last reading that it gave.
    pub place: Option<Place>,
}

/// A source that has readings left.
struct Head {
    age: usize,
    later: Sheets,
    sheet: Sheet,
    /// The next reading: its run, and its index in the run and in the sheet.
    run: usize,
    in_run: usize,
    in_sheet: usize,
}

impl Head {
    fn first(age: usize, mut later: Sheets) -> Result<Option<Head>> {
        let sheet = later.find(|sheet| !sheet.as_ref().is_ok_and(|sheet| sheet.len() == 0)).transpose()?;
        Ok(sheet.map(|sheet| Head { age, later, sheet, run: 0, in_run: 0, in_sheet: 0 }))
    }

    fn series(&self) -> &Series {
        &self.sheet.chunk.series[self.run]
    }

    fn key(&self) -> ([&str; 3], Millis, usize) {
        (self.series().identity(), self.sheet.chunk.columns.times[self.in_sheet], self.age)
    }

    fn rest_of_run(&self) -> Run<'_> {
        let run = self.sheet.chunk.columns.run(self.run);
        run.part(self.in_run..run.times.len())
    }

    /// How much of its run comes before the key, which is not before its own.
    fn count_before(&self, (series, time, age): ([&str; 3], Millis, usize)) -> usize {
        let times = self.rest_of_run().times;
        match self.series().identity() == series {
            true => times.partition_point(|&own| (own, self.age) < (time, age)),
            false => times.len(),
        }
    }

    fn advance(mut self, count: usize) -> Result<Option<Head>> {
        let ends_run = count == self.rest_of_run().times.len();
        (self.run, self.in_run) = if ends_run { (self.run + 1, 0) } else { (self.run, self.in_run + count) };
        self.in_sheet += count;
        if self.in_sheet < self.sheet.len() { Ok(Some(self)) } else { Head::first(self.age, self.later) }
    }
}

impl Merge {
    /// The sources come oldest first. It passes over all up to `after`.
    pub fn new(sources: Vec<Sheets>, after: Option<Place>) -> Result<Merge> {
        let mut merge = Merge { heads: Vec::new(), place: None };
        for (age, source) in sources.into_iter().enumerate() {
            merge.put_back(Head::first(age, source)?);
        }
        if let Some(Place { series, time, seen }) = &after {
            let first = (series.identity(), *time, 0);
            while let Some(head) = merge.heads.pop_if(|head| head.key() < first) {
                let count = head.count_before(first);
                merge.put_back(head.advance(count)?);
            }
            for _ in 0..*seen {
                let is_seen = |head: &mut Head| head.key() < (first.0, first.1, usize::MAX);
                let Some(head) = merge.heads.pop_if(is_seen) else { break };
                merge.put_back(head.advance(1)?);
            }
        }
        Ok(Merge { place: after, ..merge })
    }

    fn put_back(&mut self, head: Option<Head>) {
        if let Some(head) = head {
            let at = self.heads.partition_point(|other| other.key() > head.key());
            self.heads.insert(at, head);
        }
    }

    /// It fits in a block. After an error the merge is of no further use.
    pub fn next_sheet(&mut self) -> Result<Option<Sheet>> {
        let mut sheet = match &self.heads[..] {
            [] => return Ok(None),
            [only] if only.in_sheet == 0 && only.sheet.len() <= MAX_READINGS => {
                let Head { age, later, sheet, .. } = self.heads.remove(0);
                self.put_back(Head::first(age, later)?);
                sheet
            }
            _ => self.interleave()?,
        };
        let Chunk { series, columns } = &mut sheet.chunk;
        columns.for_each_run(|run| self.flag_repeats(&series[run.series.index()], run));
        Ok(Some(sheet))
    }

    fn interleave(&mut self) -> Result<Sheet> {
        let mut out = Sheet::with_room(self.heads.iter().map(|head| head.sheet.len()).sum());
        while out.len() < MAX_READINGS
            && let Some(head) = self.heads.pop()
        {
            let run = head.rest_of_run();
            let count = self.heads.last().map_or(run.times.len(), |next| head.count_before(next.key()));
            let count = count.min(MAX_READINGS - out.len());
            let rounds = &head.sheet.rounds[head.in_sheet..][..count];
            out.push(head.series(), run.part(0..count), rounds.iter().copied());
            self.put_back(head.advance(count)?);
        }
        Ok(out)
    }

    /// An agent flags the repeats that it knows of, but one with a wiped card knows of none.
    fn flag_repeats(&mut self, series: &Series, RunMut { times, flags, .. }: RunMut<'_>) {
        self.place.take_if(|place| place.series.identity() != series.identity());
        let place =
            self.place.get_or_insert_with(|| Place { series: series.clone(), time: Millis::MIN, seen: 0 });
        let (mut last, mut seen) = (place.time, place.seen);
        for (&time, flags) in times.iter().zip(flags) {
            if time == last {
                *flags |= Flags::REPEATED;
                seen += 1;
            } else {
                (last, seen) = (time, 1);
            }
        }
        (place.time, place.seen) = (last, seen);
    }
}
