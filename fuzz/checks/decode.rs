//! What must hold for any input of any format. The formats' own tests call this too.

use std::sync::Arc;

use wattmesh_formats::{BadLine, Decoder, Format, Hints, Sink, State, Step, Untimed, WINDOW};
use wattmesh_protocol::{Catalog, Rows, Series, TIME_RANGE};

/// Nothing panics, every reading is fit to store, and neither chunks nor restarts change the readings.
pub fn check(format: Option<Format>, input: &[u8]) {
    let hints = Arc::new(Hints { format, timezone: "Europe/Berlin".parse().ok(), ..Hints::default() });
    let whole = read(&hints, input, input.len());
    if let Some((_, rows)) = &whole {
        assert!(rows.iter().all(|(_, time, value, _)| TIME_RANGE.contains(&time) && value.is_finite()));
    }
    assert_eq!(read(&hints, input, 1 + input.len() / 7), whole);
}

/// The input grows by `growth` bytes at a time, and the decoder is restarted from its saved state each time.
fn read(hints: &Arc<Hints>, input: &[u8], growth: usize) -> Option<(Vec<String>, Rows)> {
    let (mut catalog, mut rows, mut state, mut end) =
        (Catalog::default(), Rows::default(), State::default(), 0);
    loop {
        end = input.len().min(end + growth);
        let mut decoder = Decoder::new(hints.clone(), "file", state);
        decoder.set_untimed(Untimed::Stamp(0));
        loop {
            let start = decoder.wanted() as usize;
            let stop = end.min(start + WINDOW);
            let (limit, on_bad_line) = (rows.len() + 100, &mut |_: BadLine| ());
            let mut sink = Sink { catalog: &mut catalog, rows: &mut rows, limit, on_bad_line };
            let step = decoder.decode(&input[start..stop], stop == input.len(), &mut sink).ok()?;
            if step == Step::Drained && stop == end {
                break;
            }
        }
        decoder.description();
        if end == input.len() {
            // Not the labels: a series takes the first that it is given after each start.
            let name = |(_, Series { meter, channel, unit, kind, .. }): (_, &Series)| {
                format!("{:?}", (meter, channel, unit, kind))
            };
            return Some((catalog.iter().map(name).collect(), rows));
        }
        let saved = postcard::to_stdvec(&decoder.state()).expect("a state that can be saved");
        state = postcard::from_bytes(&saved).expect("a state that can be restored");
    }
}
