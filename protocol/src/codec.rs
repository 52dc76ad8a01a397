//! The lossless column codec.

use crate::Columns;

/// The most readings that one block may hold.
pub const MAX_READINGS: usize = 1 << 16;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed columns: {0}")]
pub struct CodecError(pub &'static str);

/// Appends the runs to `out`. Their series are not stored: the batch's catalog names them in order.
pub fn encode(columns: &Columns, out: &mut Vec<u8>) {
    let runs: Vec<Vec<_>> = columns
        .runs()
        .map(|run| run.iter().map(|(time, value, flags)| (time, value, flags.bits())).collect())
        .collect();
    out.extend(postcard::to_stdvec(&runs).unwrap_or_default());
}

/// Replaces `columns` with the runs in `bytes`, numbered from zero.
pub fn decode(bytes: &[u8], columns: &mut Columns) -> Result<(), CodecError> {
    let runs: Vec<Vec<(i64, f64, u8)>> = postcard::from_bytes(bytes).map_err(|_| CodecError("cut short"))?;
    columns.clear();
    for (series, run) in (0..).zip(runs) {
        for (time, value, flags) in run {
            columns.times.push(time);
            columns.values.push(value);
            columns.flags.push(crate::Flags::from_bits_retain(flags));
        }
        columns.end_run(crate::SeriesId(series));
    }
    Ok(())
}
