//! Reads all of one device's registers.

use std::ops::Range;
use std::rc::Rc;

use tokio_modbus::ExceptionCode;

use super::line::{Failure, Line};
use super::profile::Map;

pub struct Slave {
    pub id: u8,
    pub map: Rc<Map>,
    /// The map's runs, split where this device refused one.
    runs: Vec<Run>,
}

struct Run {
    registers: Range<usize>,
    /// Its answer last time.
    exception: Option<ExceptionCode>,
}

/// What one poll gave.
#[derive(Default)]
pub struct Harvest {
    /// By place in the map. `None` is a value that the device says it lacks.
    pub values: Vec<(usize, Option<f64>)>,
    pub exceptions: u64,
    /// About those that it did not give last time.
    pub complaints: Vec<String>,
}

impl Slave {
    pub fn new(id: u8, map: Rc<Map>) -> Slave {
        let runs = map.runs.iter().map(|run| Run { registers: run.clone(), exception: None }).collect();
        Slave { id, map, runs }
    }

    /// An exception costs only its request. It is an error only if every request gets one.
    pub async fn poll(&mut self, line: &mut Line, harvest: &mut Harvest) -> Result<(), Failure> {
        harvest.values.clear();
        harvest.complaints.clear();
        harvest.exceptions = 0;
        let (mut at, mut refusal) = (0, None);
        while let Some(run) = self.runs.get_mut(at) {
            let (request, registers) =
                (self.map.request(&run.registers), &self.map.registers[run.registers.clone()]);
            match line.ask(self.id, request).await {
                Ok(reply) => {
                    let values = registers.iter().map(|register| register.read(request, &reply));
                    harvest.values.extend(run.registers.clone().zip(values));
                    run.exception = None;
                }
                // Halving finds the register, the gap or the length that it objects to.
                Err(Failure::Refused(
                    _,
                    ExceptionCode::IllegalDataAddress | ExceptionCode::IllegalDataValue,
                )) if registers.len() > 1 => {
                    let middle = run.registers.start + registers.len() / 2;
                    let rest = middle..std::mem::replace(&mut run.registers.end, middle);
                    self.runs.insert(at + 1, Run { registers: rest, exception: None });
                    continue;
                }
                Err(failure @ Failure::Refused(_, code)) => {
                    harvest.exceptions += 1;
                    if run.exception.replace(code) != Some(code) {
                        let channels: Vec<_> = registers.iter().map(|it| it.channel.as_str()).collect();
                        harvest.complaints.push(format!("no {}: {failure}", channels.join(", ")));
                    }
                    refusal.get_or_insert(failure);
                }
                Err(failure) => return Err(failure),
            }
            at += 1;
        }
        refusal.filter(|_| harvest.values.is_empty()).map_or(Ok(()), Err)
    }
}
