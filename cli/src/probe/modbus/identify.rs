//! Tells what a slave is by its values, or else shows what its registers might mean.

use std::rc::Rc;

use wattmesh_agent::live::modbus::{Encoding, Harvest, Line, Map, Order, Request, Slave, Type};

/// Each register's value, if all are there and look like a meter's on the mains.
pub async fn plausible_values(line: &mut Line, id: u8, map: &Rc<Map>) -> Option<Vec<f64>> {
    let mut harvest = Harvest::default();
    Slave::new(id, map.clone()).poll(line, &mut harvest).await.ok().filter(|()| harvest.exceptions == 0)?;
    let values: Vec<f64> = harvest.values.iter().map(|&(_, value)| value).collect::<Option<_>>()?;
    let readings = || map.registers.iter().map(|register| register.unit.as_str()).zip(values.iter().copied());
    let fits = |(unit, value): (&str, f64)| match unit {
        "V" => (0.0..500.0).contains(&value),
        "Hz" => (45.0..65.0).contains(&value),
        "kWh" => (0.0..1e9).contains(&value),
        "" => value.abs() <= 1.01,
        _ => value.abs() < 1e8,
    };
    // A lost phase is still a three-phase meter, but one live phase of three is a single-phase one.
    let live =
        readings().filter(|&(unit, _)| unit == "V").map(|(_, volts)| if volts > 50.0 { 1 } else { -1 });
    (readings().all(fits) && live.sum::<i32>() > 0).then_some(values)
}

/// Lines that show the register as each type, in each word order.
pub async fn meanings(line: &mut Line, id: u8, register: Request) -> Result<Vec<String>, String> {
    let mut answer = Err(String::new());
    for count in [4, 2, 1].into_iter().filter(|count| register.address.checked_add(count - 1).is_some()) {
        if answer.is_err() {
            answer = line.ask(id, Request { count, ..register }).await.map_err(|failure| failure.to_string());
        }
    }
    let words = answer?;
    let row = |r#type: Type| {
        let [high, low] = [Order::HighFirst, Order::LowFirst].map(|word_order| {
            match (Encoding { r#type, word_order, byte_order: Order::HighFirst }).read(&words) {
                Some(value) if value == 0.0 || (1e-6..1e20).contains(&value.abs()) => value.to_string(),
                Some(value) => format!("{value:.3e}"),
                None => "no number".into(),
            }
        });
        format!("  {:<4} {high:>22} {low:>22}", format!("{type:?}").to_lowercase())
    };
    let heading = [
        format!("slave {id}, {}, holds {words:04X?}", Request { count: 1, ..register }),
        format!("  type {:>22} {:>22}", "high_first", "low_first"),
    ];
    let types = Type::ALL.into_iter().filter(|it| usize::from(it.words()) <= words.len());
    Ok(heading.into_iter().chain(types.map(row)).collect())
}
