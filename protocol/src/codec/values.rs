//! A run's values: integers in one form, and corrections for the values that it misses.

use super::form::{self, FORMS, Form};
use super::varint::{Input, put_signed, put_varint};
use super::{CONSTANT, CORRECTED, CodecError, FORM, integers};

/// How many values the choice of a form looks at.
const SAMPLE: usize = 6;
/// A second form is tried when more than one value in this many does not suit the first.
const MISFIT_SHARE: usize = 16;

/// Appends one or more values, and returns their bits of the run's tag.
pub fn encode(values: &[f64], scratch: &mut Vec<i64>, out: &mut Vec<u8>) -> u8 {
    let constant = values.iter().all(|value| value.to_bits() == values[0].to_bits());
    let (values, shape) = if constant { (&values[..1], CONSTANT) } else { (values, 0) };

    let start = out.len();
    let first_choice = form::choose(values.iter().copied().step_by(values.len().div_ceil(SAMPLE)));
    let (mut tag, corrections) = encode_as(first_choice, values, scratch, out);
    if let Some(second_choice) = reconsider(first_choice, values, corrections) {
        let middle = out.len();
        let (second_tag, _) = encode_as(second_choice, values, scratch, out);
        if out.len() - middle < middle - start {
            out.drain(start..middle);
            tag = second_tag;
        } else {
            out.truncate(middle);
        }
    }
    tag | shape
}

/// A sample can mislead: that of a solar panel may hold only the night's zeros.
fn reconsider(choice: u8, values: &[f64], corrections: usize) -> Option<u8> {
    if corrections * MISFIT_SHARE <= values.len() {
        return None;
    }
    let misfits = values.iter().filter(|&&value| !FORMS[usize::from(choice)].suits(value));
    let mut sample = [0.0; SAMPLE];
    let spread = misfits.step_by(corrections.div_ceil(SAMPLE));
    let count = sample.iter_mut().zip(spread).map(|(slot, &value)| *slot = value).count();
    (count > 0).then(|| form::choose(sample[..count].iter().copied())).filter(|&other| other != choice)
}

/// Returns the bits of the tag and the number of corrections.
fn encode_as(choice: u8, values: &[f64], scratch: &mut Vec<i64>, out: &mut Vec<u8>) -> (u8, usize) {
    let form = FORMS[usize::from(choice)];
    scratch.clear();
    scratch.extend(values.iter().map(|&value| form.integer(value)));
    let count = corrections(form, scratch, values).filter(|&amount| amount != 0).count();
    if count == 0 {
        integers::encode(scratch, 0, out);
        return (choice, 0);
    }
    // A NaN is corrected from anywhere at the same cost, so it need not disturb the differences.
    for at in (1..values.len()).filter(|&at| values[at].is_nan()) {
        scratch[at] = scratch[at - 1];
    }
    integers::encode(scratch, 0, out);

    let needed = corrections(form, scratch, values).enumerate().filter(|&(_, amount)| amount != 0);
    put_varint(count as u64, out);
    let mut next = 0;
    for (at, amount) in needed.take(count) {
        put_varint((at - next) as u64, out);
        put_signed(amount, out);
        next = at + 1;
    }
    (choice | CORRECTED, count)
}

fn corrections(form: Form, integers: &[i64], values: &[f64]) -> impl Iterator<Item = i64> {
    integers.iter().zip(values).map(move |(&integer, &value)| form.correction(integer, value))
}

/// Appends `length` values, which is at least one, to `out`.
pub fn decode(
    input: &mut Input<'_>,
    tag: u8,
    length: usize,
    scratch: &mut Vec<i64>,
    out: &mut Vec<f64>,
) -> Result<(), CodecError> {
    let form = FORMS[usize::from(tag & FORM)];
    let start = out.len();
    scratch.clear();
    integers::decode(input, if tag & CONSTANT == 0 { length } else { 1 }, 0, scratch)?;
    out.extend(scratch.iter().map(|&integer| form.value(integer)));
    if tag & CORRECTED != 0 {
        correct(input, &mut out[start..])?;
    }
    out.resize(start + length, out[start]);
    Ok(())
}

fn correct(input: &mut Input<'_>, mut values: &mut [f64]) -> Result<(), CodecError> {
    const OUTSIDE: &str = "a correction is outside its run";
    for _ in 0..input.count(1..=values.len(), OUTSIDE)? {
        let skip = input.count(0..=values.len(), OUTSIDE)?;
        let (value, rest) = values[skip..].split_first_mut().ok_or(CodecError(OUTSIDE))?;
        *value = form::nudge(*value, input.signed()?);
        values = rest;
    }
    Ok(())
}
